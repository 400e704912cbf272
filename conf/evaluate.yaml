defaults:
  - common
  - _self_
  - data: null

detector: null
fpr: null # the rate that the detector was trained for

hydra:
  job:
    name: evaluate
  help:
    template: |
      Test a saved detector: by default, on the test rows that it was trained for.

      Examples:
        ocad-evaluate detector=outputs/my-run
        ocad-evaluate detector=detector.safetensors fpr=0.01 output_dir=strict
        ocad-evaluate detector=outputs/my-run data=table data.test=march.csv data.label=label

      Keys:
        detector=PATH     the detector file or its run folder
        output_dir=DIR    where metrics.json, scores.csv and the plots go
        fpr=RATE          another false-alarm rate
        measure=[...]     further figures: uncalibrated, open_space
        data=NAME data.*  other test rows
        --config-dir DIR  the folder with your own model or data set, if the run had one

      Exit codes: 0 done, 2 bad input, 1 any other failure.
