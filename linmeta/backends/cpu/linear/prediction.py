"""The compiled pass that predicts. Tasks and blocks are as in `passes`."""

import numpy as np

from linmeta.backends.codegen.jit import ONE, helper, kernel
from linmeta.backends.codegen.pointers import aligned_zeros, clear, keep_alive, pointer, shift, short_loops
from linmeta.backends.codegen.products import add_rows
from linmeta.backends.codegen.rows import dot_in_float64
from linmeta.backends.codegen.team import Turn, bind, next_block, run_together
from linmeta.backends.cpu.linear.passes import Spans, row_at, rows_of
from linmeta.core.arrays import Array


@kernel
def predict_tasks(board: Array, helpers: int, *arguments: object) -> None:
    """`_predict_blocks`, for `on_threads`."""
    run_together(board, helpers, bind(_predict_blocks, arguments))


@helper
def _predict_blocks(turn: Turn, X: Array, spans: Spans, Ut: Array, V: Array, positions: Array, out: Array) -> None:
    """``out[rows of task i] = X_i U v``, where ``v = V[positions[i]]``. Sums are in float64.

    If U has one more row than X has columns, that is the intercept's.
    """
    short_loops()
    order, starts, sizes, _, blocks = spans
    r, width = Ut.shape
    rows = rows_of(X, order)
    memory = aligned_zeros(rows.d + 1, np.float64)
    coef = pointer(memory)
    while True:
        block = next_block(turn, len(blocks) - 1)
        if block < 0:
            break
        for i in range(blocks[block], blocks[block + 1]):
            clear(coef, width)
            add_rows(coef, shift(pointer(V), positions[i] * r), ONE, pointer(Ut), r, width, width)
            intercept = coef[rows.d]
            for j in range(starts[i], starts[i] + sizes[i]):
                out[j] = intercept + dot_in_float64(row_at(rows, j), coef, rows.d)
    keep_alive(memory)
