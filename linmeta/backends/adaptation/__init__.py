"""The inner loop of gradient-based meta-learning and its adjoint, compiled and on an array namespace."""
