"""Lets ripgrep rule out the files that cannot match, so that Python opens only the others.

Ripgrep gets only files that the walk has allowed, and a pattern that matches at least wherever the
agent's does. None of its text reaches the agent, so the answers are the same with and without it.
"""

import os
import sys
from collections.abc import Iterator

import anyio
import regex

from mcp_workflows.agents.tools.tool import Threads
from mcp_workflows.agents.tools.walk import Found
from mcp_workflows.workspace.programs import find_program

# Below this many, reading the files costs less than starting a program.
FEWEST_FILES = 40
# The characters of one command line, well within the system's limit.
_COMMAND_CHARS = 24_000 if sys.platform == "win32" else 200_000
# One core is left for the event loop.
_AT_ONCE = Threads(max((os.cpu_count() or 1) - 1, 1))
_OPTIONS = ("--no-config", "--files-with-matches", "--null", "--text", "--no-unicode", "--threads=1")

TOKEN = regex.compile(
    r"""(?P<repeat>(?:[*+?]|\{\d+(?:,\d*)?\})[?+]?)
    | (?P<look>\(\?<?[=!])
    | (?P<open>\((?:\?(?:[:>]|P?<\w+>)|(?![?*])))
    | (?P<same>[)|])
    | (?P<anchor>[$^]|\\[bBAZ])
    | (?P<one>\[\^?+\]?+(?:\[:\^?\w+:\]|\\.|[^\]])*+\]
        | \\(?:[dDsSwWtnrfv]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[pP]\{\w+\}|[^0-9A-Za-z])
        | [^\\\[({] | \{(?![\d,eids\s]))
    | (?P<unknown>.)""",
    regex.VERBOSE | regex.DOTALL,
)
_FLAGS = regex.compile(r"(?:\(\?[ims]+\))*")
_ASCII = "".join(map(chr, range(128)))
# Their case variants include letters beyond ASCII, such as the Kelvin sign.
_WIDELY_FOLDED = frozenset("iks")


def loosened(pattern: "regex.Pattern[str]", *, spans_lines: bool) -> str | None:
    """A pattern over bytes that matches in every file where this one does. None if it is too unusual."""
    flags = _FLAGS.match(pattern.pattern)
    parts: list[str] = []
    # For each open group that is a lookaround, where it starts in `parts`.
    groups: list[int | None] = []
    for token in TOKEN.finditer(pattern.pattern, flags.end() if flags else 0):
        text, kind = token[0], token.lastgroup
        if kind == "unknown":
            return None
        if kind in ("open", "look"):
            groups.append(len(parts) if kind == "look" else None)
            parts.append("(?:")
        elif text == ")" and (start := groups.pop()) is not None:
            parts[start:] = ["(?:)"]
        elif kind == "repeat":
            parts.append(text[0] if text[0] != "{" else text.rstrip("?+"))
        elif kind == "one":
            parts.append(_one_character(text, pattern.flags, spans_lines))
        # Ripgrep 13 misses anchors in unusual places, such as `$^`, so only those at the two ends are kept.
        elif kind == "same" or (text == "^" and not parts):
            parts.append(text)
        elif text == "$" and token.end() == len(pattern.pattern):
            parts.append(r"\r?$")
        else:
            parts.append("(?:)")
    source = "".join(parts)
    # An empty match rules out little, and ripgrep misses one at the end of a file.
    return None if regex.match(source, "", timeout=1) else source


def _one_character(atom: str, flags: int, spans_lines: bool) -> str:
    """What it matches in ASCII is asked of the library itself. Beyond that, it may match anything."""
    ignores_case = flags & regex.IGNORECASE
    if len(atom) == 1 and not atom.isascii() and atom not in "\ufffd\ufeff" and not ignores_case:
        return f"(?:{''.join(map(_byte, atom.encode(errors='replace')))})"
    members = set(regex.findall(atom, _ASCII, flags)) - (set() if spans_lines else {"\n"})
    choices = [f"[{''.join(_byte(ord(member)) for member in sorted(members))}]"] * bool(members)
    choices += [r"\r\n"] * ("\n" in members)
    is_wide = atom == "." or not atom.isascii() or regex.search(r"^\[\^|\[:|\\[^\Wtnrfv]", atom)
    if is_wide or not members or (ignores_case and members & _WIDELY_FOLDED):
        choices.append(r"[\x80-\xff]{1,4}")
    return f"(?:{'|'.join(choices)})"


def _byte(value: int) -> str:
    return f"\\x{value:02x}"


class Sieve:
    """Keeps every file that might match. Without ripgrep, or if it fails, that is all of them."""

    def __init__(self, pattern: "regex.Pattern[str]", *, spans_lines: bool) -> None:
        program = find_program("rg")
        source = program and loosened(pattern, spans_lines=spans_lines)
        # A NUL ends its reading of a binary file, and keeps UTF-32, which it does not know.
        search = [*["--multiline"] * spans_lines, rf"--regexp={source}|\x00", "--"]
        self._command = [program, *_OPTIONS, *search] if program and source else []

    async def sift(self, files: list[Found]) -> list[Found]:
        if not self._command or len(files) < FEWEST_FILES:
            return files
        kept: set[str] = set()
        for paths in _command_lines([path for _, path in files]):
            try:
                async with _AT_ONCE.limiter:
                    result = await anyio.run_process(
                        [*self._command, *paths], check=False, env=_environment()
                    )
            except OSError:
                return files
            # On a file that it cannot read, too, so that the search itself names that file.
            if result.returncode not in (0, 1):
                return files
            kept.update(os.fsdecode(result.stdout).split("\0"))
        return [found for found in files if found[1] in kept]


def _command_lines(paths: list[str]) -> Iterator[list[str]]:
    if len(paths) == 1 or sum(map(len, paths)) + len(paths) <= _COMMAND_CHARS:
        yield paths
    else:
        yield from _command_lines(paths[: len(paths) // 2])
        yield from _command_lines(paths[len(paths) // 2 :])


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name in ("PATH", "SYSTEMROOT")}
