"""`search=optuna`: a sweep whose next settings follow from the earlier ones' development figures."""
