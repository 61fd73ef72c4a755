from statistics import geometric_mean

import pandas as pd


def pytest_terminal_summary(terminalreporter, config):
    """The ratios of the iteration benchmark's median times."""
    runs = [own for own in config._benchmarksession.benchmarks if str(own.group).startswith("iteration")]
    times = {}
    for own in runs:
        times.setdefault(own.group, {})[own.extra_info["library"]] = 1e3 * own.stats.median
    table = pd.DataFrame(times).T
    if {"linmeta", "NumPy", "PyTorch", "JAX", "read"} <= set(table):
        table["best peer / linmeta"] = table[["NumPy", "PyTorch", "JAX"]].min(axis=1) / table["linmeta"]
        table["linmeta / read"] = table["linmeta"] / table["read"]
        terminalreporter.write_line(f"Milliseconds:\n{table.round(3).to_string()}")
        terminalreporter.write_line(f"Geometric mean: {geometric_mean(table['best peer / linmeta']):.2f}")
