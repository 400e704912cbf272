_target_: ocad.data.kitsune.Kitsune
root: ${default:}
attack: ${default:}
train_rows: ${default:}
