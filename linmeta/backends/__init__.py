"""The operations that algorithms may ask for, compiled for the CPU and on an array namespace for the GPU."""
