"""A wheel of the lensmill that is running, for workers elsewhere.

It is made of the imported packages, so it needs no `setup.py`, which an installed copy lacks. It pins
each dependency to the version in use here, since workers with other libraries would write other bytes.
"""

import base64
import hashlib
import re
import zipfile
from collections.abc import Iterator
from importlib import metadata, resources
from pathlib import Path

from lensmill.version import VERSION

_PACKAGES = ("lensmill", "transforms", "beam_pipelines")
_SUFFIXES = (".css", ".html", ".py", ".typed", ".yaml")


def build_wheel(folder: str) -> str:
    """Writes the wheel in `folder`, and returns its path."""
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
    return "\n".join(lines) + "\n"


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
