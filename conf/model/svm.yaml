_target_: ocad.models.shallow.Svm
standardise: ${default:}
max_rows: ${default:}
guard: ${default:}
c: ${default:}
