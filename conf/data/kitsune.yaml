_target_: ocad.data.kitsune.Kitsune
root: null
attack: mirai
train_rows: null
