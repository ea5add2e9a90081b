"""What a user is told, once, of how a recipe's images are read."""

import warnings
from collections.abc import Sequence

from lensmill.inputs.galaxies.stamps import StampProducer
from lensmill.inputs.images.frames import WARNING, Remarks, said
from lensmill.inputs.images.hosts import HostProducer
from lensmill.inputs.images.libraries import Backgrounds
from lensmill.recipe.schema import Recipe, SurveyRecipe
from lensmill.simulation.optics import Optics, view_of
from lensmill.simulation.parents import ParentSet, parent_sets


def remarks_on(recipe: Recipe, sets: Sequence[ParentSet]) -> list[str]:
    """What was taken from headers, and the warnings."""
    found: dict[str, Remarks] = {}
    for parents in (each for each in sets if each.source in ("hosts", "images")):
        if isinstance(producer := parents.producer, HostProducer | StampProducer):
            found[parents.name] = producer.remarks()
    if isinstance(recipe, SurveyRecipe) and recipe.survey.paths:
        view = view_of(recipe.survey)
        if recipe.survey.background:
            found["background"] = Backgrounds(recipe.survey.background, view).remarks()
        libraries = Optics(view).libraries.values()
        found["psf"] = {text: text for library in libraries for text in library.remarks.values()}
    return [sentence for section, remarks in found.items() for sentence in said(section, remarks)]


def warn_of(recipe: Recipe) -> None:
    """Gives the warnings among them to Python."""
    for remark in remarks_on(recipe, parent_sets(recipe)):
        if remark.startswith(WARNING):
            warnings.warn(remark.removeprefix(WARNING), stacklevel=1)
