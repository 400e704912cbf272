_target_: ocad.data.wdbc.Wdbc
