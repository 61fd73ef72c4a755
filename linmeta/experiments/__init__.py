"""Sweeps, the result store, and the statistics that turn their tables into verdicts."""
