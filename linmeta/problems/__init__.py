"""Data generators, with their ground truth."""
