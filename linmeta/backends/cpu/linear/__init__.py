"""The passes over tasks that the linear estimators need."""
