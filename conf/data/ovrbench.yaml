_target_: ocad.data.suites.OvrBench
name: Amazon_employee_access
root: null
download: false
url: https://raw.githubusercontent.com/psorus/Outformer/99aebce03692d1a21a4e9ccaac097fe2cc73eceb/benchmarks/ovrbench
unlabelled: 0.0
