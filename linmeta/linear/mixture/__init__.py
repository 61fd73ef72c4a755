"""A mixture of affine subspaces, fitted by maximum marginal likelihood."""
