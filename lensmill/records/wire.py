"""Where the values lie in a serialised `tf.train.Example`."""

from typing import NamedTuple

_LIST_TYPES = {1: "bytes", 2: "float", 3: "int64"}


class Located(NamedTuple):
    """One feature's list."""

    type: str
    spans: list[range]
    """The places of each byte string, or of each run of packed numbers."""


def locate_features(data: bytes) -> dict[str, Located] | None:
    """The lists of a valid Example; None unless it is written in the usual way.

    Protobuf also allows unpacked numbers, unknown fields, any order, and repeats that merge or override.
    """
    located = {}
    try:
        (features,) = _repeated(data, range(len(data)))
        for entry in _repeated(data, features):
            (first, name), (second, feature) = _fields(data, entry)
            ((number, values),) = _fields(data, feature)
            key = data[name.start : name.stop].decode()
            if (first, second) != (1, 2) or key in located:
                return None
            located[key] = Located(_LIST_TYPES[number], _repeated(data, values))
    except (ValueError, LookupError):
        return None
    return located


def _repeated(data: bytes, message: range) -> list[range]:
    """The items of a message that has only field 1."""
    fields = _fields(data, message)
    if any(number != 1 for number, _ in fields):
        raise ValueError("an unknown field")
    return [span for _, span in fields]


def _fields(data: bytes, message: range) -> list[tuple[int, range]]:
    """The number and the content's place of each field, which must all be length-delimited."""
    fields, place = [], message.start
    while place < message.stop:
        tag, place = _varint(data, place)
        size, start = _varint(data, place)
        place = start + size
        if tag & 7 != 2 or place > message.stop:
            raise ValueError("not a length-delimited field")
        fields.append((tag >> 3, range(start, place)))
    return fields


def _varint(data: bytes, place: int) -> tuple[int, int]:
    """A number, and the place after it."""
    number = shift = 0
    while (digit := data[place]) > 0x7F:
        number |= (digit & 0x7F) << shift
        place, shift = place + 1, shift + 7
    return number | digit << shift, place + 1
