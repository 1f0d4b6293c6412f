"""The version that an owner and its workers must share."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

_PACKAGES = ("mcp_workflows", "sandbox_worker")
_SEPARATOR = ", mcp-workflows "


@cache
def own_version() -> str:
    """The package's number stays the same between releases, so a digest of the source follows it."""
    top, digest = Path(__file__).parents[3], hashlib.blake2s(digest_size=4)
    files = (file for package in _PACKAGES for file in (top / package).rglob("*.py"))
    for file in sorted(files, key=Path.as_posix):
        digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return f"{version('mcp-workflows')}+{digest.hexdigest()}"


def named_with_version(name: str) -> str:
    """For a worker's identity and the activity's name, so that either tells the version."""
    return f"{name}{_SEPARATOR}{own_version()}"


def version_in(text: str) -> str:
    return text.partition(_SEPARATOR)[2] or "an earlier version"


def name_in(text: str) -> str:
    return text.partition(_SEPARATOR)[0]


def mismatch(workers: str, owners: str) -> str:
    return (
        f"It runs {workers} of mcp-workflows, and the run's owner runs {owners}. "
        "Install the same version on both, and start the worker again."
    )
