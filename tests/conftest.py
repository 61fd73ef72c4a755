import os
import sys
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings
from stand_in import StandIn

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_folder():
    if "LINMETA_DATA" not in os.environ:
        pytest.skip("LINMETA_DATA does not name the folder of real data sets (see docs/data.md)")
    return Path(os.environ["LINMETA_DATA"])


@pytest.fixture
def gpu(monkeypatch):
    """Makes device="cuda" run on the strict stand-in, which it returns. Any implicit wait is an error."""
    module = StandIn()
    monkeypatch.setitem(sys.modules, "cupy", module)

    def refuse(array, *args):
        # array-api-strict converts scalars itself; only the package's own conversions are mistakes.
        if sys._getframe(2).f_globals["__name__"].startswith("linmeta"):
            raise AssertionError("a device scalar was converted on the host, which waits for the device")
        return array._array.item()

    for name, kind in (("__float__", float), ("__bool__", bool), ("__int__", int), ("__index__", int)):
        monkeypatch.setattr(module.ndarray, name, lambda array, kind=kind: kind(refuse(array)))
    return module


@pytest.fixture(params=["cpu", "numpy", "cuda"])
def device(request):
    """Each back end in turn: compiled, the array namespace on NumPy, and on the strict stand-in."""
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param
