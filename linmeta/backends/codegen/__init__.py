"""Compilation, vector code and pointers: the only place that emits LLVM."""
