"""The transform that selects lenses."""

import copy
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Self

import apache_beam as beam

from lensmill import Lens, RawRecord, Rejection, SurveyImage
from lensmill.errors import InputError, SettingsError
from lensmill.physics.convention import Convention
from lensmill.recipe.survey_cuts import SurveyCuts
from lensmill.simulation.selection import rejection_reason, survey_rejection_reason
from lensmill.stages import FilterLensesSettings
from transforms.base import Configured, displayed
from transforms.keywords import documented, given
from transforms.metrics import count

_OF_A_SURVEY = SurveyCuts.model_fields.keys() - FilterLensesSettings.model_fields.keys()
_OF_A_LENS = FilterLensesSettings.model_fields.keys() - SurveyCuts.model_fields.keys()


class Filtered(NamedTuple):
    """The result of `FilterLenses.with_outputs`."""

    kept: beam.PCollection
    rejected: beam.PCollection
    """Pairs of the reason and the lens."""


@documented(FilterLensesSettings, SurveyCuts)
@beam.typehints.with_input_types(beam.typehints.Union[Lens, SurveyImage, Rejection])
class FilterLenses(Configured[FilterLensesSettings]):
    """Keeps the lenses that pass the cuts, and counts the others by reason.

    A `Lens` is judged by the keywords up to `convention`, and a `SurveyImage` by those after it and
    `min_magnification`, which then compares fluxes and has no default. A survey's negatives all pass.
    With `keep_rejections`, each lens that fails leaves a `Rejection`, which `WriteDataset` counts in the
    manifest. `convention` matters only for `image="noiseless"`, which renders each lens again.

    Example:
        kept, rejected = lenses | FilterLenses(min_magnification=4, edge=2).with_outputs()
    """

    def __init__(
        self,
        *,
        keep_rejections: bool = False,
        min_magnification: float | None = None,
        min_area_magnification: float | None = None,
        signal_threshold: float = 0.1,
        edge: int = 5,
        edge_signal_tolerance: float = 0.2,
        min_source_signal_pixels: int = 20,
        source_signal_threshold: float = 0.1,
        min_kappa: float = 1,
        image: Literal["observed", "noiseless"] = "observed",
        convention: Convention = "standard",
        min_images: int = 0,
        max_images: int | None = None,
        min_flux_magnification: float | None = None,
        min_signal_to_noise: float = 0,
        max_lens_magnitude: float | None = None,
        min_contrast: float = 0,
        resolved: bool = False,
        **settings: Any,
    ) -> None:
        cuts = given(locals(), FilterLensesSettings, SurveyCuts)
        cuts |= {} if min_magnification is None else {"min_magnification": min_magnification}
        super().__init__(FilterLensesSettings.parse({k: v for k, v in cuts.items() if k not in _OF_A_SURVEY}))
        self._survey = SurveyCuts.parse({k: v for k, v in cuts.items() if k not in _OF_A_LENS})
        self._unfit = {
            Lens: sorted(_OF_A_SURVEY & cuts.keys()),
            SurveyImage: sorted(_OF_A_LENS & cuts.keys()),
        }
        if all(self._unfit.values()):
            raise SettingsError(
                _misfit(Lens, self._unfit[Lens]) + f", and {self._unfit[SurveyImage][0]} is one"
            )
        self._keep_rejections = keep_rejections
        self._has_outputs = False
        self.slots_for_each = int(keep_rejections)

    def with_outputs(self) -> Self:
        """The same cuts, whose result has `kept`, and `rejected` as pairs of the reason and the lens."""
        both = copy.copy(self)
        both._has_outputs = True
        return both

    def described(self) -> dict[str, Any]:
        is_cut = self._survey != SurveyCuts.parse({}) and not self._unfit[SurveyImage]
        return super().described() | ({"of a survey": self._survey.as_json()} if is_cut else {})

    def display_data(self) -> dict[str, Any]:
        return displayed(self.described())

    def expand(self, lenses: beam.PCollection) -> Any:
        hinted = set(getattr(lenses.element_type, "union_types", [lenses.element_type])) & self._unfit.keys()
        for kind in (kind for kind in hinted if self._unfit[kind]):
            raise SettingsError(_misfit(kind, self._unfit[kind]))
        judged = beam.typehints.Union[tuple(hinted)] if hinted else beam.typehints.Any
        select = _Select(self.settings, self._survey, self._unfit, self._keep_rejections)
        outputs = lenses | "Select" >> beam.ParDo(select).with_outputs("rejected", main="kept")
        outputs.kept.element_type = (
            beam.typehints.Union[judged, Rejection] if self._keep_rejections else judged
        )
        outputs.rejected.element_type = beam.typehints.Tuple[str, judged]
        return Filtered(outputs.kept, outputs.rejected) if self._has_outputs else outputs.kept


def _misfit(kind: type, cuts: list[str]) -> str:
    return f"{cuts[0]} is no cut of a {kind.__name__}"


class _Select(beam.DoFn):
    def __init__(
        self,
        cuts: FilterLensesSettings,
        survey: SurveyCuts,
        unfit: dict[Any, list[str]],
        keep_rejections: bool,
    ) -> None:
        self._cuts = cuts
        self._survey = survey
        self._unfit = unfit
        self._keep_rejections = keep_rejections

    def process(self, lens: Any) -> Iterator[Any]:
        if not isinstance(lens, Rejection) and (reason := self._reason(lens)):
            count(f"rejected_{reason}")
            yield beam.pvalue.TaggedOutput("rejected", (reason, lens))
            lens = Rejection(reason, lens.slot)
        if not isinstance(lens, Rejection):
            count("lenses_kept")
            yield lens
        elif self._keep_rejections:
            yield lens

    def _reason(self, lens: Any) -> str | None:
        kind = next((kind for kind in self._unfit if isinstance(lens, kind)), None)
        if not kind:
            remedy = "; put ParseRecords before it" if isinstance(lens, RawRecord | bytes) else ""
            raise InputError(
                f"FilterLenses can judge only a Lens or a SurveyImage, not a {type(lens).__name__}{remedy}"
            )
        if self._unfit[kind]:
            raise SettingsError(_misfit(kind, self._unfit[kind]))
        if kind is Lens:
            return rejection_reason(lens, self._cuts, self._cuts.convention)
        return survey_rejection_reason(lens, self._survey)
