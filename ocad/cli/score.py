"""`ocad-score` starts here. What a watch needs from its first moment comes before the imports, which take a while."""

from ocad.watch.signals import launching


def main() -> None:
    with launching():
        from ocad.cli.scoring import score

        score()
