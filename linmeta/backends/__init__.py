"""Task-level operations: compiled for the CPU, and on an array namespace for the GPU."""
