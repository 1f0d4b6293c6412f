"""Saved workflows: read afresh from their folders at each call, where the first hit wins.

A broken file is listed with its error and hides no other. Saving never replaces a workflow unasked.
"""

import json
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mcp_workflows.config.home import Home
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.files import move_over
from mcp_workflows.domain.script import EXTENSIONS, Meta, Script
from mcp_workflows.domain.text import one_line
from mcp_workflows.scripts.errors import explain_fault
from mcp_workflows.scripts.javascript_tree import JavaScriptTree
from mcp_workflows.scripts.language import parse
from mcp_workflows.scripts.reading import BUILT_IN, load_script, read_script
from mcp_workflows.workspace.access.paths import real
from mcp_workflows.workspace.access.project_folders import holds_home, project_folders, projects_at
from mcp_workflows.workspace.git.base_versions import BaseVersions

_SAVE_FOLDER = ".agents/workflows"
_NAME = re.compile(r"\w[\w.-]{0,63}")
_NAMES_SHOWN = 60
# A branch must not bring along the workflow that reviews it.
_REVIEW = "code-review"


@dataclass(frozen=True)
class Saved:
    name: str
    path: Path
    # project, user, extra or built-in
    origin: str
    # Exactly one of these is set.
    script: Script | None
    error: str | None


class Library:
    def __init__(
        self, project: Path | None, home: Home, extra_dirs: Sequence[Path], directory: Path | None = None
    ) -> None:
        of_user = [home.workflows, Path.home() / ".pi/agent/workflows", Path.home() / ".claude/workflows"]
        self._project = project
        projects = projects_at(directory or project, project) if project else []
        self._origins: dict[Path, str] = {}
        for origin, folders in (
            ("project", [folder for each in projects for folder in _in_project(each)]),
            ("user", of_user),
            ("extra", extra_dirs),
            ("built-in", [BUILT_IN]),
        ):
            for folder in folders:
                self._origins.setdefault(folder, origin)
        self.folders = tuple(self._origins)

    def entries(self) -> list[Saved]:
        """What each name leads to, and every broken file, in the order of the folders."""
        listed: list[Saved] = []
        taken: set[str] = set()
        for folder in self.folders:
            found = sorted(self._read(folder), key=lambda entry: (entry.name, entry.path.stem != entry.name))
            for entry in found:
                if entry.error or entry.name not in taken:
                    listed.append(entry)
                if entry.script:
                    taken.add(entry.name)
            taken.update(entry.path.stem for entry in found if entry.script)
        return listed

    def find(self, name: str, args: object = None, warn: Callable[[str], None] = lambda _: None) -> Script:
        """Raises `Refusal`. `args` may name the base of a branch under review."""
        broken = None
        for entry in self._reviews(args, warn) if name == _REVIEW else self._matches(name):
            if entry.script:
                return entry.script
            broken = broken or entry
        if broken is None:
            raise self._unknown(name)
        # The sandbox's engine has the last word on syntax, and explains it best.
        script = load_script(broken.path)
        if parse(script.source, script.language).syntax_fault():
            return script
        raise Refusal(f"{broken.path}: {broken.error}")

    def save(self, script: Script, name: str | None = None, *, overwrite: bool = False) -> Path:
        """Writes the script, with `name` as its `meta.name`, to the project. Raises `Refusal`."""
        if self._project is None:
            raise Refusal("There is no project to save the workflow in. Start in a project's folder.")
        name = _checked_name(name, script)
        folder = self._project / _SAVE_FOLDER
        if not folder.resolve().is_relative_to(self._project.resolve()):
            raise Refusal(
                f"{folder} is a link that leads out of the project. Copy the script there yourself."
            )
        path = folder / (name + EXTENSIONS[script.language])
        source = _named(script, name)
        replaced = self._replaced_by(path, source, overwrite)
        draft = folder / f".{uuid.uuid4().hex}.tmp"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_text(source, encoding="utf-8", newline="\n")
                move_over(draft, path)
            finally:
                draft.unlink(missing_ok=True)
            for old in replaced:
                if not old.samefile(path):
                    old.unlink()
        except OSError as error:
            raise Refusal(f"Cannot save the workflow to {path}: {error.strerror}.") from None
        return path

    def _replaced_by(self, path: Path, source: str, overwrite: bool) -> list[Path]:
        """The files that hold this name now. Refuses if they would hide the new one, or be lost unasked."""
        name, rank = path.stem, self.folders.index(path.parent)
        replaced = []
        for entry in self._matches(name, self.folders[: rank + 1]):
            if entry.path.parent != path.parent:
                if entry.script:
                    raise Refusal(f"{entry.path} would hide a workflow saved as {name}. Choose another name.")
            elif entry.path == path and entry.script and entry.script.source == source:
                continue
            elif entry.path == path or entry.name == name:
                replaced.append(entry.path)
        if path.exists() and not path.is_file():
            raise Refusal(f"{path} is not a file. Choose another name.")
        if replaced and not overwrite:
            raise Refusal(
                f"A different workflow is already saved as {name}: {replaced[0]}. "
                "Choose another name, edit that file, or replace it with `mcp-workflows save --force`."
            )
        return replaced

    def _matches(self, name: str, folders: Sequence[Path] = ()) -> Iterator[Saved]:
        """Best first: by folder, and within one, by `meta.name` before the file's stem."""
        for folder in folders or self.folders:
            by_stem = []
            for entry in self._read(folder, first=name):
                if entry.name == name:
                    yield entry
                elif entry.path.stem == name:
                    by_stem.append(entry)
            yield from by_stem

    def _reviews(self, args: object, warn: Callable[[str], None]) -> Iterator[Saved]:
        """As `_matches`, but a file that the checked-out branch has changed is taken from its base."""
        base_of = cache(lambda top: BaseVersions.of_branch(top, _base_in(args)))
        for folder, origin in self._origins.items():
            found = list(self._matches(_REVIEW, [folder]))
            top = project_folders(folder.parents[1])[-1] if origin == "project" else None
            if top and folder.parent.exists() and (top / ".git").exists() and (base := base_of(top)):
                for entry in (entry for entry in found if base.differs(entry.path)):
                    warn(f"{entry.path} was not used, as this branch changes it. To run it, give its path.")
                earlier = (_entry_at(base, path) for path in base.below(folder) if path.parent == folder)
                found = [
                    *(entry for entry in found if not base.differs(entry.path)),
                    *(entry for entry in earlier if entry and _REVIEW in (entry.name, entry.path.stem)),
                ]
            yield from found

    def _read(self, folder: Path, first: str = "") -> Iterator[Saved]:
        try:
            paths = [path for path in folder.iterdir() if path.suffix in EXTENSIONS.values()]
        except OSError:
            return
        for path in sorted(paths, key=lambda path: (path.stem != first, path.name)):
            # Editors and macOS leave dot files beside real ones.
            if not path.name.startswith("."):
                yield _entry(path, self._origins[folder])

    def _unknown(self, name: str) -> Refusal:
        from mcp_workflows.domain.options import near_miss

        names = sorted({entry.name for entry in self.entries() if entry.script})
        meant = near_miss(name[:200], names)
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        return Refusal(
            f"There is no saved workflow named {one_line(name, 80)!r}."
            + (f" Did you mean {meant!r}?" if meant else "")
            + f"\nSaved workflows: {', '.join(names[:_NAMES_SHOWN]) or 'none'}{more}"
            + f"\nFolders searched: {', '.join(map(str, self.folders))}"
        )


def library_for(
    project: Path, home: Home, extra_dirs: Sequence[Path], directory: Path | None = None
) -> Library:
    return Library(None if holds_home(project) else project, home, extra_dirs, directory)


def _in_project(project: Path) -> list[Path]:
    """The project's own folders, then those above it in its repository that are no link out of that."""
    names = (".pi/workflows", _SAVE_FOLDER, ".claude/workflows")
    _, *above = project_folders(project)
    shared = [folder / name for folder in above for name in names]
    inside = [each for each in shared if real(each).is_relative_to(real(above[-1]))]
    return [*(project / name for name in names), *inside]


def _entry(path: Path, origin: str) -> Saved:
    try:
        script = load_script(path)
    except Refusal as refusal:
        return Saved(path.stem, path, origin, None, str(refusal))
    if fault := parse(script.source, script.language).syntax_fault():
        return Saved(script.name, path, origin, None, explain_fault(script, fault))
    if script.meta == Meta():
        error = f"A saved workflow needs a meta. Start the file with: {_declaration(script, path.stem)}"
        return Saved(script.name, path, origin, None, error)
    return Saved(script.name, path, origin, script, None)


def _entry_at(base: BaseVersions, path: Path) -> Saved | None:
    source = base.text(path) if path.suffix in EXTENSIONS.values() else None
    try:
        script = read_script(source, path=path) if source else None
    except Refusal:
        return None
    return Saved(script.name, path, "project", script, None) if script else None


def _base_in(args: object) -> str | None:
    """The `base` of a review, or the start of a range that is its `target`."""
    given = args if isinstance(args, dict) else {"target": args}
    start = re.match(r"([^.\s]\S*?)\.\.", str(given.get("target")))
    return str(given["base"]) if given.get("base") else start and start[1]


def _checked_name(name: str | None, script: Script) -> str:
    if name is None:
        if not script.meta.name and not script.path:
            raise Refusal("The script has no meta.name. Give a name to save it under.")
        name = script.name
    if not _NAME.fullmatch(name):
        raise Refusal(
            f"Cannot save a workflow as {one_line(name, 80)!r}. "
            "A name has up to 64 letters, digits, dots, dashes and underscores, such as 'audit-routes'."
        )
    return name


def _declaration(script: Script, name: str) -> str:
    quoted = json.dumps(name, ensure_ascii=False)
    return (
        f'meta = {{"name": {quoted}}}'
        if script.language == "python"
        else f"export const meta = {{ name: {quoted} }};"
    )


def _named(script: Script, name: str) -> str:
    """The source with `name` as its `meta.name`, and nothing else changed."""
    source, quoted = script.source, json.dumps(name, ensure_ascii=False)
    tree = parse(source, script.language)
    if fault := tree.syntax_fault():
        raise Refusal(f"The script was not saved. {explain_fault(script, fault)}")
    if script.meta.name == name:
        return source
    literal = tree.meta()
    if literal is None:
        if isinstance(tree, JavaScriptTree) and tree.declares("meta", at_top=True):
            raise Refusal("The script has a variable named meta, which a saved workflow needs. Rename it.")
        start = end = source.find("\n") + 1 if source.startswith("#!") else 0
        written = _declaration(script, name) + "\n"
    elif "name" in literal.spans:
        (start, end), written = literal.spans["name"], quoted
    else:
        start = end = literal.start + 1
        written = f'"name": {quoted}, ' if script.language == "python" else f" name: {quoted},"
    # Reading it again refuses a script that has grown past the size limit.
    return read_script(source[:start] + written + source[end:], script.language).source
