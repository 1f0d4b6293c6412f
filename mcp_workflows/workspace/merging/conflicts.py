"""Reads conflicts: which need no agent, which markers are left, and what a resolution did."""

import re
from dataclasses import dataclass
from pathlib import Path

from mcp_workflows.workspace.git.refs import changed_files, recent_diff_text
from mcp_workflows.workspace.git.running import git, git_bytes, git_items
from mcp_workflows.workspace.merging.combining import Combination, entries_of, with_entries

# A row of equals signs alone is also a heading's underline.
_MARKER = re.compile(rb"^(?:<{7,}|>{7,}|\|{7,})(?: .*)?\r?$", re.MULTILINE)
# A diff does not show the lines of a file that moved.
_SIGN_OF_MARKERS = re.compile(r"^(?:[+-](?:<{7}|>{7}|\|{7})|rename from )", re.MULTILINE)
_HUNK = re.compile(
    rb"^<{7} [^\n]*\n(?P<ours>.*?)^(?:\|{7} [^\n]*\n(?P<base>.*?))?^={7}\r?\n(?P<theirs>.*?)^>{7} [^\n]*\n",
    re.MULTILINE | re.DOTALL,
)
# What a line defines: by a keyword, as a variable or a key, or as a function or method in the style of C.
_DEFINITION = re.compile(
    rb"(?:[\w()]+ +)*?"
    rb"(?:def|class|function\*?|fn|func(?: \([^)]*\))?|const|let|var|type|interface|struct|enum) +(\w+)"
    rb"|[\"']?([\w.$-]+)[\"']? *(?::|=(?!=))"
    rb"|(?:[\w*<>\[\]]+ +)*\*?(\w+) *\([^;]*\{\s*$"
)


@dataclass(frozen=True)
class Conflict:
    """Work that git could not merge into the branch at `head`."""

    name: str
    head: str
    work: str
    # A merge commit of the two, whose `files` hold the markers. Empty if git would not even try.
    commit: str
    tree: str
    files: tuple[str, ...]
    # Git's account of the conflict.
    output: str = ""


async def with_both_additions(repository: Path, combination: Combination) -> str | None:
    """The tree with the lines of both sides, if each only added some and they define no name twice."""
    if set(combination.conflicts.values()) != {"123"}:
        return None
    texts = {}
    for name, entry in (await entries_of(repository, combination.tree, list(combination.conflicts))).items():
        mode, blob = entry.split()
        text = keep_both(await git_bytes(repository, "cat-file", "blob", blob)) if mode[:3] == "100" else None
        if text is None:
            return None
        texts[name] = mode, text
    store = ("hash-object", "-w", "--stdin")
    entries = {
        name: f"{mode} {await git(repository, *store, stdin=text)}" for name, (mode, text) in texts.items()
    }
    return await with_entries(repository, combination.tree, entries)


def keep_both(text: bytes) -> bytes | None:
    hunks = list(_HUNK.finditer(text))
    if not hunks or any(hunk["base"] != b"" for hunk in hunks):
        return None
    if any(_defined_in(hunk["ours"]) & _defined_in(hunk["theirs"]) for hunk in hunks):
        return None
    both = _HUNK.sub(rb"\g<ours>\g<theirs>", text)
    return None if _MARKER.search(both) else both


def _defined_in(added: bytes) -> set[bytes]:
    """Only the outermost lines count, as two functions may each have a variable of one name."""
    lines = [line for line in added.splitlines() if line.strip()]
    indent = min((len(line) - len(line.lstrip()) for line in lines), default=0)
    found = (_DEFINITION.match(line[indent : indent + 300]) for line in lines)
    return {name for match in found if match for name in match.groups() if name}


async def new_markers(repository: Path, tree: str, *sources: str) -> list[str]:
    """The files of `tree` with conflict markers that are in none of `sources`.

    Some files hold markers on purpose, such as the fixtures of a merge tool.
    """
    if (diff := recent_diff_text(repository, sources[0], tree)) and not _SIGN_OF_MARKERS.search(diff):
        return []
    search = ("-r", "--name-only", "--no-renames", "--no-textconv", "-G^(<<<<<<<|>>>>>>>|[|]{7})")
    marked = []
    for name in await git_items(repository, "diff-tree", *search, sources[0], tree):
        known = {
            marker for each in sources for marker in _MARKER.findall(await _text(repository, each, name))
        }
        if set(_MARKER.findall(await _text(repository, tree, name))) - known:
            marked.append(name)
    return marked


async def concerns_about(repository: Path, conflict: Conflict, resolved: str) -> list[str]:
    """What a resolution did beyond joining the two sides. A second agent must consent to each."""
    concerns = []
    for side, other in ((conflict.head, conflict.name), (conflict.work, "the branch")):
        differing = await changed_files(repository, side, resolved)
        concerns += [
            f"It keeps only one side of {name}, so what {other} changed there is gone."
            for name in conflict.files
            if name not in differing
        ]
    edited = await changed_files(repository, conflict.tree, resolved)
    if not concerns:
        # Such as a file that git moved aside, as the other side has a folder of that name.
        concerns += [f"It leaves {name} as git left it." for name in conflict.files if name not in edited]
    for name in edited:
        if name not in conflict.files:
            concerns.append(f"It changes {name}, which had no conflict.")
        elif _edits_outside(
            await _text(repository, conflict.tree, name), await _text(repository, resolved, name)
        ):
            concerns.append(f"It changes lines of {name} that are outside the conflict.")
    return concerns


def _edits_outside(conflicted: bytes, resolved: bytes) -> bool:
    # `split` gives each hunk's three groups between the pieces of agreed text.
    first, *rest = _HUNK.split(conflicted)[::4]
    if not rest:
        return False
    position = len(first)
    for piece in rest[:-1]:
        if (found := resolved.find(piece, position)) < 0:
            return True
        position = found + len(piece)
    return not (resolved.startswith(first) and resolved[position:].endswith(rest[-1]))


async def _text(repository: Path, tree: str, name: str) -> bytes:
    mode, _, blob = (await entries_of(repository, tree, [name])).get(name, "").partition(" ")
    return await git_bytes(repository, "cat-file", "blob", blob) if mode.startswith("100") else b""
