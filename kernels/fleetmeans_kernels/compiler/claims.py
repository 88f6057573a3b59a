"""The iterator by which a kernel's `for` loop claims its work from the queue.

The queue is an int64 array. Its word NEXT is the first unclaimed item, END is the end of the items,
and STEP is how many a thread claims at once.

An *emitter* takes the Numba types of a primitive's arguments. It returns the call's signature and a
*lowering*, which writes the call's LLVM IR with `builder`, given the LLVM values `args`.
"""

from typing import Any

from numba import types
from numba.extending import lower_builtin, models, register_model

from fleetmeans_kernels.compiler import memory
from fleetmeans_kernels.compiler.llvm import I64
from fleetmeans_kernels.compiler.numba_private import next_item_lowering
from fleetmeans_kernels.runtime.queue import END, NEXT, STEP

_RANGE = types.UniTuple(types.int64, 2)


class Claims(types.SimpleIteratorType):
    """The iterator's type. Its value is the three arguments of `row_claims`, and never changes."""

    def __init__(self, queue: Any) -> None:
        self.queue = queue
        super().__init__(f"Claims({queue})", _RANGE)


@register_model(Claims)
class _ClaimsModel(models.StructModel):
    """Tells Numba which values a `Claims` consists of."""

    def __init__(self, manager: Any, claims: Claims) -> None:
        members = [("queue", claims.queue), ("item_rows", types.int64), ("n", types.int64)]
        super().__init__(manager, claims, members)


def row_claims(queue: Any, item_rows: Any, n: Any) -> Any:
    """Emit an iterator over claimed ranges `(first, last)` of n rows, `item_rows` to an item."""
    claims = Claims(queue)

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        fields = context.make_helper(builder, claims)
        fields.queue, fields.item_rows, fields.n = args
        return fields._getvalue()

    return claims(queue, types.int64, types.int64), lower


def _least(builder: Any, a: Any, b: Any) -> Any:
    """Emit the lesser of two signed integers."""
    return builder.select(builder.icmp_signed("<", a, b), a, b)


@lower_builtin("iternext", Claims)
@next_item_lowering
def _claim(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    """Emit one turn of the loop: take STEP items, and yield their rows unless there are none."""
    (claims,) = signature.args
    fields = context.make_helper(builder, claims, args[0])
    # The lowerings of an atomic addition, which gives the old value, and of an atomic read.
    _, fetch_add = memory.fetch_add(claims.queue, types.intp, types.int64)
    _, peek = memory.peek(claims.queue, types.intp)
    step = memory.read(context, builder, claims.queue, fields.queue, I64(STEP), types.int64)
    first_item = fetch_add(context, builder, None, (fields.queue, I64(NEXT), step))
    end = peek(context, builder, None, (fields.queue, I64(END)))
    last_item = _least(builder, builder.add(first_item, step), end)
    first = builder.mul(first_item, fields.item_rows)
    last = _least(builder, builder.mul(last_item, fields.item_rows), fields.n)
    result.set_valid(builder.icmp_signed("<", first, last))
    result.yield_(context.make_tuple(builder, _RANGE, (first, last)))
