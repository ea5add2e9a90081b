"""`preview.png`: a dataset's first examples."""

from collections.abc import Sequence
from itertools import islice

from lensmill import storage
from lensmill.datasets.reader import read_dataset
from lensmill.errors import OutputError
from lensmill.records.kinds import Lens
from lensmill.records.pictures import (
    caption_of,
    contact_sheet,
    is_contact_sheet,
    light_tile,
    mass_tile,
    sky_tile,
)
from lensmill.records.survey import SurveyImage

PREVIEW = "preview.png"
_EXAMPLES = 8


def write_preview(dataset: str, path: str) -> None:
    """Draws the first lenses of `dataset` to `path`."""
    records = list(islice(read_dataset(dataset), 3 * _EXAMPLES))
    images = [record for record in records if isinstance(record, SurveyImage)]
    lenses = [record for record in records[:_EXAMPLES] if isinstance(record, Lens)]
    storage.write_bytes(path, _survey_sheet(images) if images else _lens_sheet(lenses))


def _lens_sheet(lenses: Sequence[Lens]) -> bytes:
    rows = {
        "source": [light_tile(lens.source) for lens in lenses],
        "kappa": [mass_tile(lens.kappa) for lens in lenses],
        "lens": [light_tile(lens.lens) for lens in lenses],
    }
    return contact_sheet(rows, map(caption_of, lenses))


def _survey_sheet(images: Sequence[SurveyImage]) -> bytes:
    rows = {
        label: [
            sky_tile(each.image, each.variance, each.zero_point) for each in images if each.is_lens == is_lens
        ][:_EXAMPLES]
        for label, is_lens in (("lenses", 1), ("negatives", 0))
    }
    return contact_sheet({label: tiles for label, tiles in rows.items() if tiles})


def refuse_foreign_preview(path: str) -> None:
    """Raises if the preview would replace a picture that lensmill did not draw."""
    if storage.exists(path) and not is_contact_sheet(storage.read_bytes(path)):
        raise OutputError(f"{path} was not written by lensmill; move it, or choose another output folder")
