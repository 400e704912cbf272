from ocad.cli.train import main

if __name__ == "__main__":
    main()
