"""The tables and the code that a recipe's numbers come from."""

from typing import Any

from lensmill import storage
from lensmill.datasets.manifest import fingerprint
from lensmill.distributions import Distribution
from lensmill.distributions.joint import Joint
from lensmill.errors import InputError, SettingsError
from lensmill.plugins import Plugin
from lensmill.recipe.schema import Recipe
from lensmill.settings import found_in


def tables_in(settings: Any) -> list[str]:
    """Their paths."""
    return list(dict.fromkeys(each.table for each in found_in(settings, Distribution) if each.table))


def tables_in_order(settings: Any) -> set[str]:
    """Those whose rows are each taken once."""
    return {str(each.table) for each in found_in(settings, Distribution) if each.in_order}


def fingerprints_in(settings: Any) -> dict[str, str]:
    """Of each table, and of each plug-in's source."""
    found = {}
    for path in tables_in(settings):
        if not (entry := storage.stat(path)):
            raise InputError(f"{path}: no such table")
        found[path] = fingerprint([entry])
    for plugin in found_in(settings, Plugin):
        found |= plugin.inputs()
    return found


def joint_of(recipe: Recipe, split: str) -> Joint:
    """The splits that take a table in order have consecutive rows of it."""
    own, counts = recipe.for_split(split), recipe.counts
    earlier = list(counts)[: list(counts).index(split)] if split in counts else []
    first_rows = {
        table: sum(counts[each] for each in earlier if table in tables_in_order(recipe.for_split(each)))
        for table in tables_in_order(own)
    }
    return Joint(found_in(own, Distribution), own.correlations, first_rows)


def check_tables(recipe: Recipe) -> None:
    """Raises if a column does not suit its key, or a table that is taken in order has too few rows."""
    for split, count in reversed(recipe.counts.items()) if tables_in(recipe) else ():
        joint = joint_of(recipe, split)
        for number in (each for each in found_in(recipe.for_split(split), Distribution) if each.table):
            rows, first = len(joint.cells(number)), joint.first_rows.get(str(number.table))
            if first is not None and first + count > rows:
                raise SettingsError(
                    f"{number.table}: has {rows:,} rows, and {first + count:,} examples take one each, in "
                    "order; lower count, or leave out in_order"
                )
