"""The science and the formats of lensmill. Nothing here imports Beam.

The names in `__all__` are public; the submodules are not. Each name is imported on first use, so
that the command line starts without NumPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lensmill.version import VERSION

if TYPE_CHECKING:
    from lensmill import load
    from lensmill.converters.examples import write_examples
    from lensmill.datasets.reader import read_dataset
    from lensmill.errors import LensmillError
    from lensmill.records.kinds import Deflection, Galaxy, KappaMap, Lens
    from lensmill.records.slots import RawRecord, Rejection
    from lensmill.records.survey import SurveyImage
    from lensmill.simulation.regenerate import regenerate

__version__ = VERSION
__all__ = [
    "Deflection",
    "Galaxy",
    "KappaMap",
    "Lens",
    "LensmillError",
    "RawRecord",
    "Rejection",
    "SurveyImage",
    "load",
    "read_dataset",
    "regenerate",
    "write_examples",
]

_MODULES = (
    "errors",
    "records.slots",
    "records.kinds",
    "datasets.reader",
    "converters.examples",
    "simulation.regenerate",
)


def __getattr__(name: str) -> Any:
    if name == "load":
        return import_module("lensmill.load")
    if name in __all__:
        for module in _MODULES:
            if found := getattr(import_module(f"lensmill.{module}"), name, None):
                return found
    raise AttributeError(f"module 'lensmill' has no attribute {name!r}")
