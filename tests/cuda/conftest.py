import shutil
import sys

import pytest
from emulator import Compiler, Emulator


@pytest.fixture(scope="session")
def compiler(tmp_path_factory):
    if sys.platform != "linux" or shutil.which("g++") is None:
        pytest.skip("running the CUDA kernels on the CPU needs Linux and g++")
    return Compiler(tmp_path_factory.mktemp("kernels"))


@pytest.fixture
def emulator(compiler, gpu, monkeypatch):
    """Makes device="cuda" run the fused kernels on the CPU. As with `gpu`, any implicit wait is an error."""
    module = Emulator(compiler)
    monkeypatch.setitem(sys.modules, "cupy", module)
    monkeypatch.setattr(module.ndarray, "data", property(module.address), raising=False)
    return module
