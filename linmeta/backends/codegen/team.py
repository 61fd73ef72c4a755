"""Threads that share the blocks of one kernel call, and hand work over without the GIL.

Waking a Python thread takes longer than many passes do. So a helper stays awake for a moment after each call, and
watches a board for the next. The caller never waits for one to arrive: it takes all the blocks that are left.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from linmeta.backends.codegen.jit import ONE, ZERO, helper, kernel
from linmeta.backends.codegen.pointers import Pointer, call_address, pointer, shift
from linmeta.backends.codegen.simd import I64
from linmeta.core.arrays import Array
from linmeta.core.threads import start_aside

# A thread's place in a call: the counts of blocks taken (in all, from the front, from the back), and its end, 1 or 2.
# Two threads thus keep their own halves of the data in cache from call to call.
Turn = tuple[Pointer, int]

# The board: whether a call is under way, the helpers that may still join it, those that are done, what they run,
# and the address of the system's call that yields the core, so that a thread that waits holds up no other work.
_BUSY, _SEATS, _DONE, _FUNCTION, _ARGUMENTS, _YIELD = range(6)
_PATIENCE = 400  # looks at the board, or about 0.3 ms: more than Python takes between two passes
_NO_BOARD = np.empty(0, np.int64)


@intrinsic
def _read(typing: Any, word: Any) -> Any:
    return types.int64(word), lambda _, builder, __, args: builder.load_atomic(args[0], "acquire", 8)


def _atomic(operation: str) -> Any:
    @intrinsic
    def change(typing: Any, word: Any, value: Any) -> Any:
        return types.int64(word, types.int64), lambda _, builder, __, args: builder.atomic_rmw(
            operation, *args, "acq_rel"
        )

    return change


_add, _exchange = _atomic("add"), _atomic("xchg")  # both return the value before


@intrinsic
def _replace(typing: Any, word: Any, old: Any, new: Any) -> Any:
    """Compare and swap. Returns whether the word was ``old``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(*args, "acq_rel", "acquire"), 1)

    return types.boolean(word, types.int64, types.int64), emit


@intrinsic
def bind(typing: Any, function: Any, arguments: Any) -> Any:
    """``function(turn, *arguments)`` for `run_together`: the addresses of its code, and of the values on this stack."""
    turn = types.Tuple((types.CPointer(types.int64), types.int64))
    callee = function.get_call_type(typing, (turn, *arguments), {})

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        compiled = function.dispatcher.overloads[callee.args]
        context.add_linking_libs([compiled.library])
        counts = ir.ArrayType(I64, 3)([0, 0, 0])
        stored = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, [counts, args[1]]))
        entry = ir.Function(
            builder.module, ir.FunctionType(ir.DoubleType(), [I64, I64]), builder.module.get_unique_name()
        )
        entry.linkage = "internal"
        inner = ir.IRBuilder(entry.append_basic_block())
        place = inner.inttoptr(entry.args[0], stored.type)
        values = cgutils.unpack_tuple(inner, inner.load(cgutils.gep_inbounds(inner, place, 0, 1)))
        own_turn = context.make_tuple(inner, turn, [cgutils.gep_inbounds(inner, place, 0, 0, 0), entry.args[1]])
        status, _ = context.call_internal_no_propagate(inner, compiled.fndesc, callee, [own_turn, *values])
        inner.ret(inner.uitofp(status.is_error, ir.DoubleType()))
        return context.make_tuple(
            builder, signature.return_type, [builder.ptrtoint(part, I64) for part in (entry, stored)]
        )

    return types.UniTuple(types.int64, 2)(function, arguments), emit


@helper
def next_block(turn: Turn, count: int) -> int:
    """A block that no thread has taken, or -1. Allocate first: a helper that fails must have taken none."""
    counts, end = turn
    if _add(counts, ONE) >= count:
        return -1
    taken = _add(shift(counts, end), ONE)
    return int(taken if end == 1 else count - 1 - taken)


@helper
def run_together(board: Array, helpers: int, call: tuple[int, int]) -> None:
    """Run what `bind` returned, here and on up to so many helpers. They serve one caller at a time."""
    words = pointer(board)
    function, arguments = call
    is_shared = helpers > 0 and _exchange(shift(words, _BUSY), ONE) == 0
    if is_shared:
        words[_FUNCTION] = function
        words[_ARGUMENTS] = arguments
        words[_DONE] = 0
        _exchange(shift(words, _SEATS), helpers)
    failed = call_address(function, (arguments, ONE))
    if is_shared:
        joined = helpers - _exchange(shift(words, _SEATS), ZERO)
        while _read(shift(words, _DONE)) < joined:
            call_address(words[_YIELD], ())
        _exchange(shift(words, _BUSY), ZERO)
    if failed:
        raise MemoryError("A pass over the data could not allocate its working memory.")


@kernel
def _watch(board: Array, patience: int) -> None:
    words = pointer(board)
    looks = 0
    while looks < patience:
        looks += 1
        call_address(words[_YIELD], ())
        seats = _read(shift(words, _SEATS))
        if seats > 0 and _replace(shift(words, _SEATS), seats, seats - 1):
            call_address(words[_FUNCTION], (words[_ARGUMENTS], 1 + seats % 2))
            _add(shift(words, _DONE), ONE)
            looks = 0


class _Team:
    def __init__(self) -> None:
        library, name = ("kernel32", "SwitchToThread") if sys.platform == "win32" else (None, "sched_yield")
        self.board = np.zeros(_YIELD + 1, np.int64)
        self.board[_YIELD] = ctypes.cast(ctypes.CDLL(library)[name], ctypes.c_void_p).value or 0
        self.awake: list[None] = []  # a list, since any thread may add to it or take from it
        _watch(self.board, 0)  # so that it is compiled on the caller's thread

    def wake(self, helpers: int) -> None:
        for _ in range(helpers - len(self.awake)):
            self.awake.append(None)
            start_aside(self._serve, helpers)

    def _serve(self) -> None:
        _watch(self.board, _PATIENCE)
        while self.board[_SEATS]:  # a call began as this thread was leaving
            _watch(self.board, _PATIENCE)
        self.awake.pop()


@cache
def _team(process_id: int) -> _Team:
    # One a process: a forked child inherits the parent's board without its threads.
    return _Team()


def on_threads(function: Callable[..., None], threads: int, *arguments: object) -> None:
    """Call a kernel of the form ``function(board, helpers, *arguments)``, which hands these to `run_together`."""
    if threads == 1:
        function(_NO_BOARD, 0, *arguments)
    else:
        team = _team(os.getpid())
        team.wake(threads - 1)
        function(team.board, threads - 1, *arguments)
