"""The numba back end. The loops are compiled once and reach a model's three operations by address.

numba's cache watches only the file that holds a kernel or an operation: after editing any file here, touch
all.
"""
