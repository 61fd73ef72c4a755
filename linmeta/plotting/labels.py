"""The text of labels. A user's names are shown as they are, and never read as mathematics."""

from linmeta.stats.summaries import Summary, name_of

_LABELS = {
    "t": "tasks $t$",
    "m": "samples per task $m$",
    "sigma": r"noise level $\sigma$",
    "d": "features $d$",
    "r": "rank $r$",
    "n_train": "training tasks",
    "n_support": "support rows",
    "kappa": r"condition number $\kappa$",
}


def plain(text: object) -> str:
    """Text that matplotlib shows as it is: not as mathematics, and not hidden from a legend."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def label_of(column: str) -> str:
    """A column's meaning if it is a usual setting, and else its name."""
    return _LABELS.get(column, plain(column))


def label_of_summary(metric: str, of: Summary) -> str:
    """A metric's label, which names the summary unless it is the usual one."""
    return label_of(metric if of == "typical" else f"{metric} ({name_of(of)})")
