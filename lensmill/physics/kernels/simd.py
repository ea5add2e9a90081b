"""Eight float32 numbers as one value in a Numba kernel, which LLVM maps to the CPU's vector registers.

Lanes can be added, subtracted and multiplied. `load` and `store` treat a contiguous array as a row of them.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
_VECTOR, _PAIR = (ir.VectorType(ir.FloatType(), count) for count in (LANES, 2))
_INDEX, _MASK = ir.IntType(32), ir.IntType(LANES)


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


def _require_floats(*arrays: Any) -> None:
    if any(array.dtype != types.float32 for array in arrays):
        raise TypingError("lanes hold float32")


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [values[1]])


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The lanes at `index`. Nothing checks the bounds."""
    _require_floats(array)
    return _lanes(array, types.intp), lambda *call: call[1].load(_address(*call), align=4)


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Writes the lanes at `index`. Nothing checks the bounds."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature, values), align=4)
        return context.get_dummy_value()

    _require_floats(array)
    return types.none(array, types.intp, _lanes), lower


@intrinsic
def load_from(_: Any, array: Any, start: Any) -> Any:
    """The eight numbers from any `start`. Nothing checks the bounds."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        return builder.load(builder.bitcast(builder.gep(data, [values[1]]), _VECTOR.as_pointer()), align=4)

    _require_floats(array)
    return _lanes(array, types.intp), lower


@intrinsic
def along(_: Any, line: Any, start: Any) -> Any:
    """`load_from` for a view whose numbers are neighbours in memory, in either direction."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array, start = context.make_array(signature.args[0])(context, builder, values[0]), values[1]
        is_reversed = builder.icmp_signed("<", builder.extract_value(array.strides, 0), start.type(0))
        lowest = builder.select(is_reversed, builder.sub(start.type(1 - LANES), start), start)
        lanes = builder.load(
            builder.bitcast(builder.gep(array.data, [lowest]), _VECTOR.as_pointer()), align=4
        )
        return builder.select(is_reversed, _shuffled(builder, lanes, lanes, list(range(LANES))[::-1]), lanes)

    _require_floats(line)
    return _lanes(line, types.intp), lower


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """One number in every lane."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _in_every_lane(builder, values[0])

    return _lanes(types.float32), lower


@intrinsic
def interpolated(_: Any, image: Any, x: Any, y: Any) -> Any:
    """A contiguous image at eight columns and rows, bilinearly; 0 beyond its outer pixels' centres."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array, zeros = context.make_array(signature.args[0])(context, builder, values[0]), _VECTOR(None)
        height, width = (builder.trunc(builder.extract_value(array.shape, n), _INDEX) for n in range(2))
        are_inside = builder.and_(_within(builder, values[1], width), _within(builder, values[2], height))
        result, hits = cgutils.alloca_once_value(builder, zeros), builder.bitcast(are_inside, _MASK)
        with builder.if_then(builder.icmp_unsigned("!=", hits, _MASK(0))):
            (left, across), (top, down) = (
                _whole_and_fraction(builder, builder.select(are_inside, each, zeros)) for each in values[1:]
            )
            corners = builder.add(builder.mul(top, _in_every_lane(builder, width)), left)
            upper, lower = (
                _blended(builder, *_neighbours(builder, data, corners), across)
                for data in (array.data, builder.gep(array.data, [width]))
            )
            builder.store(builder.select(are_inside, _blended(builder, upper, lower, down), zeros), result)
        return builder.load(result)

    _require_floats(image)
    return (_lanes(image, _lanes, _lanes), lower) if image.layout == "C" else None


def _within(builder: Any, places: Any, length: Any) -> Any:
    last = _in_every_lane(builder, builder.sitofp(builder.sub(length, _INDEX(1)), _VECTOR.element))
    return builder.and_(
        builder.fcmp_ordered(">=", places, _VECTOR(None)), builder.fcmp_ordered("<", places, last)
    )


def _whole_and_fraction(builder: Any, places: Any) -> tuple[Any, Any]:
    whole = builder.fptosi(places, ir.VectorType(_INDEX, LANES))
    return whole, builder.fsub(places, builder.sitofp(whole, _VECTOR))


def _neighbours(builder: Any, data: Any, indices: Any) -> tuple[Any, Any]:
    """The numbers at the indices, and those after them. Each pair is read at once."""
    places = (builder.gep(data, [builder.extract_element(indices, _INDEX(n))]) for n in range(LANES))
    parts = [builder.load(builder.bitcast(place, _PAIR.as_pointer()), align=4) for place in places]
    while len(parts) > 2:
        joined = list(range(2 * parts[0].type.count))
        parts = [_shuffled(builder, parts[n], parts[n + 1], joined) for n in range(0, len(parts), 2)]
    first, second = (_shuffled(builder, parts[0], parts[1], list(range(n, 2 * LANES, 2))) for n in range(2))
    return first, second


def _blended(builder: Any, first: Any, second: Any, share: Any) -> Any:
    step = builder.fmul(builder.fsub(second, first), share, flags=["contract"])
    return builder.fadd(first, step, flags=["contract"])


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

    _require_floats(source, target)
    return types.none(source, types.intp, target, types.intp), lower


def _in_every_lane(builder: Any, number: Any) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, LANES)(None), number, _INDEX(0))
    return _shuffled(builder, first, first, [0] * LANES)


def _shuffled(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(lanes))(lanes))
