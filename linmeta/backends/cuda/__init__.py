"""Fused CUDA kernels for the passes of the linear estimators, which CuPy compiles when they are first used."""
