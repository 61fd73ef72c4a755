"""numba's pipeline, without the work that a first call need not wait for."""

import gc
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class WithoutCollection(Compiler):
    """Pauses the garbage collector, which the compiler's many small objects would set off again and again."""

    def compile_extra(self, function: Any) -> Any:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()


class _Library(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        # The innermost helpers are optimised alone as well, so that their loops are vectorised whoever calls them.
        if not any(isinstance(callee, _Library) for callee in self._linking_libraries):
            super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # it keeps a copy, which is what callers get
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"  # LLVM emits no code for these
        super()._finalize_final_module()


class LinkedOnly(Compiler):
    """For a function that only kernels call, and that therefore needs no machine code of its own.

    numba links a function's callees into it, and then optimises and translates the whole. So it would translate the
    innermost loops once more for each level of helpers above them, which takes longer than the kernel itself.
    """

    def __init__(self, typing_context: Any, target_context: Any, library: Any, *more: Any) -> None:
        super().__init__(typing_context, target_context, _Library(target_context.codegen(), "helper"), *more)
