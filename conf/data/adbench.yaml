_target_: ocad.data.suites.Adbench
name: 6_cardio
root: null
download: false
url: https://raw.githubusercontent.com/Minqi824/ADBench/3dac8221081e190f157d78e93bfa8867f90d0965/adbench/datasets/Classical
unlabelled: 0.0
