_target_: ocad.data.nsl_kdd.NslKdd
root: ${default:}
download: ${default:}
url: ${default:}
attacks: ${default:}
relabel: ${default:}
drop: ${default:}
