_target_: ocad.models.shallow.LocalOutlierFactor
fit_on: ${default:}
standardise: ${default:}
max_rows: ${default:}
guard: ${default:}
neighbours: ${default:}
