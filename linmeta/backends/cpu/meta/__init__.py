"""The numba back end. The loops are compiled once and reach a model's three operations by address."""
