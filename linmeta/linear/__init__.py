"""Estimators of a subspace shared by linear regression tasks, one algorithm a file."""
