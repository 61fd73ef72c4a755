"""Tables in, verdicts out. Nothing here knows a problem or an estimator."""
