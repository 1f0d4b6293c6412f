"""Finds failures that come from a declared dependency which is not installed."""

import contextlib
import json
import re
import tomllib
from collections.abc import Iterator, Sequence
from typing import Any

from mcp_workflows.workspace.checks.readers.evidence import Evidence
from mcp_workflows.workspace.checks.results import Finding

_NOT_FOUND = re.compile(r"No module named '(\w+)'|Cannot find (?:module|package) '((?:@[\w.-]+/)?\w[\w.-]*)'")
_REQUIREMENTS = ("requirements.txt", "requirements-dev.txt", "requirements-test.txt")
_NAME = re.compile(r"[@\w./-]+")


def missing_packages(findings: Sequence[Finding], evidence: Evidence) -> dict[str, str]:
    """The missing packages, by the failure's id.

    A module that no manifest names may be one that the work is to write.
    """
    matches = {each.failure.id: _NOT_FOUND.search(each.failure.message) for each in findings}
    named = {name: match[1] or match[2] for name, match in matches.items() if match}
    declared = {_plain(text) for text in _declared(evidence)} if named else set()
    return {name: package for name, package in named.items() if _plain(package) in declared}


def _declared(evidence: Evidence) -> Iterator[str]:
    for file in _REQUIREMENTS:
        yield from evidence.lines_of(file)
    with contextlib.suppress(ValueError, AttributeError, TypeError):
        manifest = json.loads("\n".join(evidence.lines_of("package.json")))
        for kind in ("dependencies", "devDependencies"):
            yield from (name for name, at in manifest.get(kind, {}).items() if ":" not in at)
    with contextlib.suppress(ValueError, AttributeError, TypeError):
        settings = tomllib.loads("\n".join(evidence.lines_of("pyproject.toml")))
        project = settings.get("project", {})
        groups: list[Any] = [
            *project.get("optional-dependencies", {}).values(),
            project.get("dependencies", []),
        ]
        groups += settings.get("dependency-groups", {}).values()
        names = (each for group in groups for each in group if isinstance(each, str))
        yield from (name for name in names if _plain(name) != _plain(project.get("name", "")))


def _plain(requirement: str) -> str:
    name = _NAME.match(requirement)
    return name[0].lower().replace("-", "_") if name else ""
