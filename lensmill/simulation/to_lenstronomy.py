"""A scene as lenstronomy's model lists and keyword arguments."""

from collections.abc import Sequence
from typing import Any, cast

from lensmill.errors import SettingsError
from lensmill.physics.cosmology import astropy_model
from lensmill.physics.lights import Light
from lensmill.physics.stars import Star
from lensmill.simulation.scene import Scene, SurveyConditions

_ARGUMENTS = {
    "lens": "kwargs_lens",
    "source_light": "kwargs_source_mag",
    "lens_light": "kwargs_lens_light_mag",
    "point_source": "kwargs_ps_mag",
}


def converted(scene: Scene, band: str | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """See `Scene.to_lenstronomy`."""
    if not isinstance(scene.conditions, SurveyConditions):
        raise SettingsError("only a survey's scene has the magnitudes and sizes that lenstronomy needs")
    sources = cast(Sequence[Light], scene.sources)
    band = (
        band
        or scene.reference_band
        or next((b for each in (*sources, *scene.lights) for b in each.magnitudes), "")
    )
    for light in (each for each in (*sources, *scene.lights) if band not in each.magnitudes):
        raise SettingsError(f"band: there is no {band!r}, only {', '.join(light.magnitudes)}")
    if any((mass.z or 0) >= scene.z_source for mass in scene.masses):
        raise SettingsError(
            "lenstronomy scales every mass for one source, so none may lie at z_source or beyond"
        )

    masses = [(mass, model) for mass in scene.masses for model in mass.lenstronomy(scene.planes_of(mass))]
    parts = {"lens": [model for _, model in masses]}
    for role, lights in (("source_light", sources), ("lens_light", scene.lights)):
        models = (
            (*each.lenstronomy(), each.magnitudes[band]) for each in lights if not isinstance(each, Star)
        )
        parts[role] = [(name, {**values, "magnitude": magnitude}) for name, values, magnitude in models]
    lensed, unlensed = (
        [each for each in lights if isinstance(each, Star)] for lights in (sources, scene.lights)
    )
    if points := [
        *(
            ("SOURCE_POSITION", {"ra_source": s.x, "dec_source": s.y, "magnitude": s.magnitudes[band]})
            for s in lensed
        ),
        *((s.lenstronomy()[0], {**s.lenstronomy()[1], "magnitude": [s.magnitudes[band]]}) for s in unlensed),
    ]:
        parts["point_source"] = points

    lists: dict[str, Any] = {f"{role}_model_list": [name for name, _ in each] for role, each in parts.items()}
    if any(mass.z for mass in scene.masses) or any(each.z for each in sources):
        lists |= {
            "lens_redshift_list": [mass.z or scene.z_lens for mass, _ in masses],
            "z_source": max((each.z or scene.z_source for each in sources), default=scene.z_source),
            "z_source_convention": scene.z_source,
            "cosmo": astropy_model(scene.cosmology),
        }
    if any(each.z is not None for each in sources):
        lists["source_redshift_list"] = [
            each.z or scene.z_source for each in sources if not isinstance(each, Star)
        ]
    return lists, {_ARGUMENTS[role]: [values for _, values in each] for role, each in parts.items()}
