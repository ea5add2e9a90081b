"""The transform that packs real objects."""

from typing import Any

from lensmill.datasets.output import Destination
from lensmill.inputs.images.frames import said
from lensmill.recipe.loading import RecipeLike
from lensmill.runs.cutouts import IN_A_RECORD, CutoutProducer, survey_like
from lensmill.stages import ReadCutoutsSettings
from transforms.base import ProducerTransform


class ReadCutouts(ProducerTransform):
    """Reads real cut-outs, or cuts them from mosaics, as `SurveyImage`s like those of a recipe.

    `like` is a recipe, or a dataset that one made. With `keep_rejections`, an object that is left out leaves
    a `Rejection` for the sink to count.

    Example:
        real = pipeline | ReadCutouts(cutouts_folder, like="des", key=[0, 1, 2])
    """

    def __init__(
        self,
        path: Any,
        *,
        like: RecipeLike,
        resume: Destination | None = None,
        keep_rejections: bool = False,
        **settings: Any,
    ) -> None:
        checked, survey = ReadCutoutsSettings.parse({"path": path, **settings}), survey_like(like)
        self._source = CutoutProducer(checked.objects(), survey)
        recorded = checked.as_json() | {"like": survey.model_dump(mode="json", include=IN_A_RECORD)}
        super().__init__(self._source, recorded, checked.examples_per_shard, resume, keep_rejections)

    def remarks(self) -> list[str]:
        """Sentences on what the first objects' headers gave. Those that start with "Warning" need a look."""
        return said("cutouts", self._source.remarks())
