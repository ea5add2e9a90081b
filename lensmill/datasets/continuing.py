"""Which changes leave a job the same job: inputs that have moved, and settings that may rise."""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from lensmill.datasets.manifest import Provenance

Move = tuple[str, str]
"""A folder or file, and where it is now."""


def conflicts(earlier: Provenance, wanted: Provenance, may_rise: Collection[str]) -> list[str]:
    """Why the job `wanted` cannot go on from the files of an `earlier` one, in words."""
    if earlier.model_version != wanted.model_version:
        return [
            f"it is of model {earlier.model_version}, and this lensmill makes model {wanted.model_version}, "
            "in which the same settings give other records"
        ]
    pairs = zip(earlier.inputs.items(), wanted.inputs.items(), strict=False)
    moved = {old: new for (old, content), (new, found) in pairs if content == found}
    moves = {_move(old, new) for old, new in moved.items() if old != new}
    old, new = (json.loads(each.model_dump_json(include={"settings", "steps"})) for each in (earlier, wanted))
    carried = _carried(old, new, moves)
    for key in may_rise:
        if isinstance(before := old["settings"].get(key), int) and before < new["settings"].get(key, before):
            carried["settings"][key] = new["settings"][key]
    inputs = {moved.get(path, path): content for path, content in earlier.inputs.items()}
    return earlier.model_copy(update={**carried, "inputs": inputs}).differences(wanted)


def _move(old: str, new: str) -> Move:
    """Both paths, without the last names that they share."""
    before, after = old.split("/"), new.split("/")
    while before and after and before[-1] == after[-1]:
        del before[-1], after[-1]
    return "/".join(before), "/".join(after)


def _carried(old: Any, new: Any, moves: Iterable[Move]) -> Any:
    """`old`, with the paths of `new` wherever a move explains the difference."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        return {key: _carried(value, new.get(key), moves) for key, value in old.items()}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [_carried(*pair, moves) for pair in zip(old, new, strict=True)]
    for before, after in moves if isinstance(old, str) else ():
        if f"{old}/".startswith(f"{before}/") and after + old.removeprefix(before) == new:
            return new
    return old
