_target_: ocad.models.shallow.IsolationForest
fit_on: ${default:}
standardise: ${default:}
max_rows: ${default:}
guard: ${default:}
trees: ${default:}
