"""`lensmill init` and `lensmill schema`."""

import json
import shlex

from beam_pipelines.flags.main import Init, Schema
from beam_pipelines.terminal import say
from lensmill import storage
from lensmill.errors import OutputError, SettingsError
from lensmill.recipe.loading import built_in_recipes
from lensmill.recipe.starter import commented_recipe, recipe_schema
from lensmill.settings import suggestion


def init(flags: Init) -> None:
    """Writes a commented recipe, but never over a file."""
    is_file = flags.name.endswith((".yaml", ".yml")) and not flags.output
    name, output = (
        ("demo", storage.absolute(flags.name))
        if is_file
        else (flags.name, flags.output or storage.absolute("recipe.yaml"))
    )
    if name not in built_in_recipes():
        raise SettingsError(
            f"NAME: there is no built-in recipe {name!r}; {suggestion(name, built_in_recipes())}"
        )
    if not storage.write_bytes(output, commented_recipe(name).encode(), exclusive=True):
        raise OutputError(f"{output} exists already; move it, or give another --output")
    say(f"Wrote {output}. Edit it, then: lensmill run {shlex.quote(output)} --output_dir out")


def schema(flags: Schema) -> None:
    """Prints the recipes' JSON Schema."""
    print(json.dumps(recipe_schema(), indent=1))
