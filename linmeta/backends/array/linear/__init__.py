"""The passes of the linear estimators, on padded batches of tasks."""
