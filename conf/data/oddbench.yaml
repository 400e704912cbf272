_target_: ocad.data.suites.OddBench
name: AbandonedMineLand
root: null
download: false
url: https://raw.githubusercontent.com/psorus/Outformer/6d616c7dc737ee1cd24f18cdc0a4989ba1f3c049/benchmarks/oddbench
known: 0
unlabelled: 0.0
