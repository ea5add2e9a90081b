"""Reading a recipe from YAML."""

from collections.abc import Mapping
from importlib import resources
from typing import Any

from lensmill import storage
from lensmill.errors import InputError, SettingsError
from lensmill.limits import MAX_RECIPE_BYTES
from lensmill.recipe.schema import LensRecipe, Recipe, SurveyRecipe
from lensmill.recipe.yaml_text import parse_yaml
from lensmill.settings import suggestion
from lensmill.storage.paths import PathLike

RecipeLike = Recipe | Mapping[str, Any] | PathLike
"""A built-in recipe's name, a YAML file's path, or a recipe's keys and values."""


def built_in_recipes() -> dict[str, str]:
    """The text of each recipe that comes with lensmill, by name."""
    files = sorted(
        resources.files("lensmill.recipe").joinpath("presets").iterdir(), key=lambda file: file.name
    )
    return {f.name.removesuffix(".yaml"): f.read_text("utf-8") for f in files if f.name.endswith(".yaml")}


def load_recipe(recipe: RecipeLike, **overrides: Any) -> Recipe:
    """The checked recipe, with some top-level keys replaced. A file's paths are relative to the file."""
    if isinstance(recipe, Recipe) and not overrides:
        return recipe
    if isinstance(recipe, Recipe | Mapping):
        return _checked({**dict(recipe), **overrides})
    name, base, text = _find(recipe)
    values = parse_yaml(text, name)
    try:
        return _checked({**values, **overrides}, base)
    except SettingsError as error:
        raise SettingsError("\n".join(f"{name}: {line}" for line in str(error).splitlines())) from None


def _checked(values: Mapping[str, Any], base: str = "") -> Recipe:
    if "survey" in values and "observation" in values:
        raise SettingsError("survey takes the place of observation; remove one of them")
    known = {*LensRecipe.model_fields, *SurveyRecipe.model_fields}
    for key in (str(key) for key in values if key not in known):
        raise SettingsError(f"unknown key {key!r}; {suggestion(key, sorted(known))}")
    return (SurveyRecipe if "survey" in values else LensRecipe).parse(values, base=base)


def _find(recipe: PathLike) -> tuple[str, str, str]:
    path = storage.absolute(recipe)
    if storage.exists(path):
        return path, storage.parent_of(path), storage.read_text(path, MAX_RECIPE_BYTES)
    built_in = built_in_recipes()
    if recipe in built_in:
        return str(recipe), "", built_in[str(recipe)]
    raise InputError(f"{path}: no such recipe file. The built-in recipes are: {', '.join(built_in)}")
