"""The same operations as array expressions, on NumPy or CuPy."""
