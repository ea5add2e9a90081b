"""Submitting to Dataflow."""

import base64
import contextlib
import hashlib
import re
import shlex
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from importlib import metadata, resources
from pathlib import Path

from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, SetupOptions

from lensmill.errors import SettingsError
from lensmill.version import VERSION

_PACKAGES = ("lensmill", "transforms", "beam_pipelines")
_SUFFIXES = (".css", ".html", ".py", ".typed", ".yaml")


def require_project(options: PipelineOptions) -> None:
    """Raises unless the options say where to run."""
    for name in ("project", "region"):
        if not getattr(options.view_as(GoogleCloudOptions), name):
            raise SettingsError(f"--{name}: a value is required on Dataflow")


def prepare(options: PipelineOptions, output: str, resources: contextlib.ExitStack) -> None:
    """Ships this very lensmill to the workers, and fills in a name and a place for temporary files."""
    cloud, setup = options.view_as(GoogleCloudOptions), options.view_as(SetupOptions)
    if not cloud.temp_location:
        if not (bucket := re.match(r"gs://[^/]+", output)):
            raise SettingsError("--temp_location: Dataflow needs a gs:// folder for its own files")
        cloud.temp_location = f"{bucket[0]}/lensmill-temp"
    cloud.job_name = cloud.job_name or time.strftime("lensmill-%Y%m%d-%H%M%S", time.gmtime())
    wheel = build_wheel(resources.enter_context(tempfile.TemporaryDirectory()))
    setup.extra_packages = [*(setup.extra_packages or ()), wheel]


def how_to_follow(options: PipelineOptions, job_id: str, output: str) -> str:
    """What to tell the user once the job is submitted."""
    cloud = options.view_as(GoogleCloudOptions)
    where = (
        f"{shlex.quote(job_id)} --project {shlex.quote(cloud.project)} --region {shlex.quote(cloud.region)}"
    )
    return (
        f"Submitted the Dataflow job {job_id}. It goes on without this command.\n"
        f"  Watch:  https://console.cloud.google.com/dataflow/jobs/{cloud.region}/{job_id}?project={cloud.project}\n"
        f"  State:  gcloud dataflow jobs show {where}\n"
        f"  Stop:   gcloud dataflow jobs cancel {where}\n"
        f"  Check:  lensmill verify {shlex.quote(output)}\n"
        "If it fails or is stopped, this same command resumes it."
    )


def build_wheel(folder: str) -> str:
    """Writes a wheel of the lensmill that is running in `folder`, and returns its path.

    It is made of the imported packages, so it needs no `setup.py`, which an installed copy lacks. It pins
    each dependency to the version in use here, since workers with other libraries would write other bytes.
    """
    stem = f"lensmill-{VERSION}"
    files = dict(_sources())
    files[f"{stem}.dist-info/METADATA"] = _metadata().encode()
    files[f"{stem}.dist-info/WHEEL"] = (
        b"Wheel-Version: 1.0\nGenerator: lensmill\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    )
    record = "".join(f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items())
    files[f"{stem}.dist-info/RECORD"] = f"{record}{stem}.dist-info/RECORD,,\n".encode()
    path = Path(folder, f"{stem}-py3-none-any.whl")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return str(path)


def _sources() -> Iterator[tuple[str, bytes]]:
    for package in _PACKAGES:
        root = Path(str(resources.files(package)))
        for path in sorted(root.rglob("*")):
            if path.suffix in _SUFFIXES:
                yield path.relative_to(root.parent).as_posix(), path.read_bytes()


def _metadata() -> str:
    lines = ["Metadata-Version: 2.1", "Name: lensmill", f"Version: {VERSION}"]
    for requirement in metadata.requires("lensmill") or ():
        if "extra ==" not in requirement and (found := re.match(r"([\w.-]+)(\[.*?\])?", requirement)):
            lines.append(f"Requires-Dist: {found[0]}=={metadata.version(found[1])}")
    if "lenstronomy" in sys.modules:  # The trial of a recipe that names one of its profiles imported it.
        lines.append(f"Requires-Dist: lenstronomy=={metadata.version('lenstronomy')}")
    return "\n".join(lines) + "\n"


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
