"""Eight float32 numbers as one value in a Numba kernel, which LLVM maps to the CPU's vector registers.

Lanes can be added, subtracted and multiplied. `load` and `store` treat a contiguous array as a row of them.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)


class _LanesType(types.Type):
    pass


_lanes = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _define(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda _: lambda left, right: _lanes if left == right == _lanes else None)
    lower_builtin(operation, _LanesType, _LanesType)(
        lambda context, builder, signature, values: getattr(builder, instruction)(*values, flags=["contract"])
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [values[1]])


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The lanes at `index`. Nothing checks the bounds."""
    return _lanes(array, types.intp), lambda *call: call[1].load(_address(*call), align=4)


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Writes the lanes at `index`. Nothing checks the bounds."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature, values), align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, _lanes), lower


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """One number in every lane."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), values[0], _INDEX(0))
        return _shuffled(builder, first, first, [0] * LANES)

    return _lanes(types.float32), lower


@intrinsic
def transpose(_: Any, source: Any, start: Any, target: Any, target_start: Any) -> Any:
    """Copies eight lanes, every second from `start`, to the same places of `target`, transposed."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source, target = (
            _address(context, builder, types.none(signature.args[n]), values[n:]) for n in (0, 2)
        )
        rows = [builder.load(builder.gep(source, [_INDEX(2 * row)]), align=4) for row in range(LANES)]
        for bit in (1, 2, 4):  # Each round swaps one bit of the row's number with that of the lane's.
            low = [LANES + lane - bit if lane & bit else lane for lane in range(LANES)]
            rows = [
                _shuffled(builder, rows[row & ~bit], rows[row | bit], [n + (row & bit) for n in low])
                for row in range(LANES)
            ]
        for row, value in enumerate(rows):
            builder.store(value, builder.gep(target, [_INDEX(2 * row)]), align=4)
        return context.get_dummy_value()

    return types.none(source, types.intp, target, types.intp), lower


def _shuffled(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, LANES)(lanes))
