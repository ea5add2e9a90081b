"""A transform's keywords are written out, for editors to show. Its settings check and describe them.

Each transform also takes `**settings`, so that a misspelt keyword is answered with the nearest one.
"""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from lensmill.settings import Settings

T = TypeVar("T", bound=type)


def given(arguments: Mapping[str, Any], *declared: type[Settings]) -> dict[str, Any]:
    """Of the `locals()` of an `__init__`, the settings that are not at their defaults, and unknown ones."""
    names = {name for each in declared for name in each.model_fields}
    defaults = arguments["__class__"].__init__.__kwdefaults__
    values = {name: value for name, value in arguments.items() if name in names}
    changed = {k: v for k, v in values.items() if k not in defaults or repr(v) != repr(defaults[k])}
    return changed | arguments["options" if "options" in arguments else "settings"]


def documented(*declared: type[Settings]) -> Callable[[T], T]:
    """Adds the meaning of each keyword to a transform's docstring, before its example."""

    def decorate(transform: T) -> T:
        fields = {name: field for each in reversed(declared) for name, field in each.model_fields.items()}
        lines = (
            textwrap.fill(
                f"{name}: {fields[name].description}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8
            )
            for name in inspect.signature(transform).parameters
            if name in fields and fields[name].description
        )
        text, heading, example = (inspect.getdoc(transform) or "").partition("Example:")
        transform.__doc__ = "\n".join((f"{text}Keywords:", *lines, "", heading + example))
        return transform

    return decorate
