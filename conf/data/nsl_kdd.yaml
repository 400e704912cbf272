_target_: ocad.data.nsl_kdd.NslKdd
root: null
download: false
url: https://raw.githubusercontent.com/defcom17/NSL_KDD/27bbbdf5c5cccf9970b8b6037a0f19dc09c5a0a9
attacks: >- # one value, so that a map on the command line replaces it whole
  ${oc.create:{
  dos: [apache2, back, land, mailbomb, neptune, pod, processtable, smurf, teardrop, udpstorm, worm],
  probe: [ipsweep, mscan, nmap, portsweep, saint, satan],
  u2r: [buffer_overflow, loadmodule, perl, ps, rootkit, sqlattack, xterm],
  r2l: [ftp_write, guess_passwd, httptunnel, imap, multihop, named, phf, sendmail, snmpgetattack, snmpguess,
  spy, warezclient, warezmaster, xlock, xsnoop]}}
relabel: null
drop: []
