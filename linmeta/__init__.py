"""Meta-learning with shared subspaces: fast estimators, and checks of their theory by experiment."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that a script pays only for the libraries it needs.
_MODULES = {
    "linmeta.metrics": "subspace_error sin_theta principal_angles geodesic_distance projection_distance",
    "linmeta.problems.linear": "LinearProblem LinearSample",
    "linmeta.linear.moments": "MoM MoM2",
    "linmeta.linear.altmingd": "AltMinGD AltMinGDS",
    "linmeta.linear.altmin": "AltMin",
    "linmeta.linear.bmgd": "BMGD",
    "linmeta.core.errors": "DeviceError DivergenceError",
    "linmeta.linear.varpro": "VarPro",
    "linmeta.linear.empirical_bayes": "EmpiricalBayes",
    "linmeta.linear.simulator": "SimulatedAltMinGD Simulation",
    "linmeta.data.episodes": "Episodes",
    "linmeta.problems.two_lines": "TwoLines",
    "linmeta.problems.unions": "SubspaceUnion",
    "linmeta.problems.digits": "DigitDomains few_shot",
    "linmeta.meta.subspaces": "MUSML",
    "linmeta.meta.maml": "MAML TSAMAML",
    "linmeta.meta.settings": "BaseLearner Annealing",
    "linmeta.meta.selection": "choose_subspaces",
    "linmeta.plotting.musml": "plot_subspaces plot_assignments plot_singular_values",
    "linmeta.experiments.sweep": "sweep",
    "linmeta.experiments.store": "read_store",
    "linmeta.stats.compare": "compare",
    "linmeta.experiments.thresholds": "sample_complexity check_growth Threshold",
    "linmeta.plotting.errors": "plot_error plot_trials",
    "linmeta.plotting.convergence": "plot_convergence",
    "linmeta.plotting.paper": "paper_figure",
    "linmeta.report.latex": "latex_table",
    "linmeta.experiments.traces": "trace",
    "linmeta.stats.contraction": "check_contraction",
    "linmeta.stats.floors": "check_floor",
    "linmeta.plotting.success": "plot_success plot_thresholds",
    "linmeta.theory.catalogue": "claims",
    "linmeta.report.verify": "verify Report",
    "linmeta.stats.verdicts": "Check",
    "linmeta.stats.rates": "check_rate Rate",
    "linmeta.stats.bounds": "check_bound check_mean check_share Bound",
    "linmeta.stats.laws": "check_law compare_laws fit_law PowerLaw",
    "linmeta.stats.law": "Law",
    "linmeta.experiments.check": "check Finding",
    "linmeta.plotting.laws": "plot_law",
    "linmeta.theory.claim": "claim Claim Evidence Outcome Run",
}
_SUBPACKAGES = ("models", "testing")
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"linmeta.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'linmeta' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES, "__version__"]
