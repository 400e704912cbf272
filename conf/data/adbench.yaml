_target_: ocad.data.suites.Adbench
name: 6_cardio
root: null
download: false
url: https://raw.githubusercontent.com/Minqi824/ADBench/f7fed68dea6901fe9a81ed51b251b1d2456790cd/adbench/datasets/Classical
known: 0
unlabelled: 0.0
