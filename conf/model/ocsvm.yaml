_target_: ocad.models.shallow.OneClassSvm
fit_on: ${default:}
standardise: ${default:}
max_rows: ${default:}
guard: ${default:}
nu: ${default:}
