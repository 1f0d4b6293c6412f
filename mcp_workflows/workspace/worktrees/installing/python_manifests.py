"""What a Python project's files say that it needs. Requirements are kept as text, for pip or uv to judge."""

import ast
import configparser
import contextlib
import itertools
import re
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

# The group that every install has. The others are "extra:NAME", "group:NAME" or a file's name.
MAIN = "main"
LOCKS = ("uv.lock", "poetry.lock", "pdm.lock")
REQUIREMENT_FILES = (
    "*requirements*.txt",
    "requirements/*.txt",
    "constraints*.txt",
    "test*/requirements*.txt",
)

_NAME = re.compile(r"([A-Za-z0-9][\w.-]*)\s*(?:\[([^\]]*)\])?")
_LOCKED = re.compile(
    r'(?m)^name = "([^"]+)"\r?\nversion = "([^"]+)"(\r?\nsource = \{ (?:editable|virtual|dir))?'
)


@dataclass
class Needs:
    groups: dict[str, set[str]] = field(default_factory=dict)
    # The versions of each package in the lock file.
    locked: dict[str, set[str]] = field(default_factory=dict)
    # What an install makes of the project itself: its programs and plugins, and its local packages.
    products: list[object] = field(default_factory=list)
    # Other settings that decide what is installed, or the text of a manifest that cannot be read.
    settings: list[object] = field(default_factory=list)


def needs_of(read: Callable[[str], str], requirement_files: list[str], members: list[str]) -> Needs:
    """`members` are the folders of the project's other packages."""
    needs = Needs()
    readers = {"pyproject.toml": _pyproject, "setup.cfg": _setup_cfg, "setup.py": _setup_py}
    for member, name in itertools.product((".", *members), readers):
        text = read(f"{member}/{name}")
        try:
            for own_group, requirements in readers[name](text, needs):
                is_shared = member == "." or own_group == MAIN
                group = own_group if is_shared else f"{member} {own_group.replace(':', ' ')}"
                # A table among the requirements names another group.
                listed = {entry.strip() for entry in requirements if isinstance(entry, str)}
                needs.groups.setdefault(group, set()).update(filter(_NAME.match, listed))
        except (ValueError, SyntaxError, TypeError, AttributeError, configparser.Error):
            needs.settings.append(text)
    for file in requirement_files:
        lines = (re.split(r"(?:^|\s)(?:#|--hash|\\$)", line)[0].strip() for line in read(file).splitlines())
        needs.groups[file] = {line for line in lines if _NAME.match(line) and not re.match(r"[\w+]+:", line)}
    needs.groups = {group: listed for group, listed in needs.groups.items() if listed}
    for name, version, is_local in _LOCKED.findall(next(filter(None, map(read, LOCKS)), "")):
        if is_local:
            needs.products.append(name)
        else:
            needs.locked.setdefault(name_of(name), set()).add(version)
    return needs


def name_of(requirement: str) -> str:
    found = _NAME.match(requirement)
    return re.sub(r"[-_.]+", "-", found[1]).lower() if found else ""


def extras_of(requirement: str) -> set[str]:
    found = _NAME.match(requirement)
    return {name_of(extra.strip()) for extra in found[2].split(",")} if found and found[2] else set()


def _pyproject(text: str, needs: Needs) -> Iterator[tuple[str, Any]]:
    manifest = tomllib.loads(text)
    project, tools = manifest.get("project", {}), manifest.get("tool", {})
    uv, poetry = tools.get("uv", {}), tools.get("poetry", {})
    needs.products += filter(None, map(project.get, ("scripts", "gui-scripts", "entry-points")))
    # uv.lock holds all of these settings.
    needs.settings += filter(None, (uv, *map(project.get, ("name", "version", "requires-python"))))
    yield MAIN, project.get("dependencies", ())
    yield "group:dev", uv.get("dev-dependencies", ())
    yield from (
        (f"extra:{name}", listed) for name, listed in project.get("optional-dependencies", {}).items()
    )
    yield from ((f"group:{name}", listed) for name, listed in manifest.get("dependency-groups", {}).items())
    yield MAIN, _poetry(poetry)
    yield from ((f"group:{name}", _poetry(group)) for name, group in poetry.get("group", {}).items())


def _poetry(table: dict[str, Any]) -> Iterator[str]:
    """Only an exact version reads the same to pip. The lock file gives the others."""
    for name, wanted in table.get("dependencies", {}).items():
        if name != "python" and not (isinstance(wanted, dict) and wanted.get("optional")):
            yield f"{name}=={wanted}" if re.fullmatch(r"\d[\w.]*", str(wanted)) else name


def _setup_cfg(text: str, needs: Needs) -> Iterator[tuple[str, Any]]:
    config = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=("#",))
    config.read_string(text)
    if not (listed := config.get("options", "install_requires", fallback="")).startswith("file:"):
        yield MAIN, listed.splitlines()
    if config.has_section("options.extras_require"):
        yield from (
            (f"extra:{name}", listed.splitlines()) for name, listed in config.items("options.extras_require")
        )


def _setup_py(text: str, needs: Needs) -> Iterator[tuple[str, Any]]:
    """Reads the requirements as far as setup.py lists them plainly."""
    nodes = list(ast.walk(ast.parse(text)))
    assigned = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}
    for node in nodes:
        if isinstance(node, ast.keyword) and node.arg in ("install_requires", "extras_require"):
            with contextlib.suppress(ValueError):
                value = ast.literal_eval(assigned.get(ast.unparse(node.value), node.value))
                extras = value.items() if isinstance(value, dict) else ()
                yield from [(f"extra:{name}", listed) for name, listed in extras] or [(MAIN, value)]
