"""Globs as git reads them in ignore files, and as agents write them (with braces) to pick files.

They are matched a folder at a time, against all of its names at once. Most rules are ruled out there by
one search for a plain text, so a long ignore file adds little to a walk.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import regex

from mcp_workflows.domain.errors import Refusal

# Matching a folder takes microseconds; only a glob such as *a*a*a*a*a*b comes near this.
_MATCH_SECONDS = 2
_MAX_ALTERNATIVES = 1000
_TOKEN = regex.compile(r"\\.|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]])*\]|\*+|.", regex.S)
_INNERMOST_BRACES = regex.compile(r"(?<!\\)\{((?:\\.|[^{}\\])*)\}", regex.S)
_TRAILING_SPACE = regex.compile(r"(?<!\\) +$")
_EXTENSION = re.compile(r"\.[^./]*+/")
_ANY_FOLDERS = "(?:.*/)?"


def joined(names: list[str]) -> str:
    """A folder's names, as the rules take them. No name can hold a slash."""
    return f"/{'/'.join(names)}/"


@dataclass(frozen=True)
class _Rule:
    # A text that the folder's path or its `joined` names hold if one of them matches.
    clue: str
    names: "regex.Pattern[str]"
    # For the path from the rule's top to the folder, with a final slash. None for any.
    folder: "regex.Pattern[str] | None"

    def picks(self, folder: str, names: str) -> list[str]:
        if self.folder and not self.folder.fullmatch(folder, concurrent=False, timeout=_MATCH_SECONDS):
            return []
        return self.names.findall(names, concurrent=False, timeout=_MATCH_SECONDS)


def _rule(glob: str, *, anchored: bool, lenient: bool = False) -> _Rule:
    """Unless `anchored`, it matches a name at any depth. Raises `regex.error`."""
    steps = [""]
    for token in _TOKEN.findall(glob.removeprefix("/")):
        steps[-1:] = [steps[-1], ""] if token == "/" else [steps[-1] + token]
    name = steps.pop()
    if _is_any_depth(name):
        steps, name = [*steps, "**"], "*"
    folder = "".join(_ANY_FOLDERS if _is_any_depth(step) else _source(step, lenient) + "/" for step in steps)
    tokens = (token for step in (name, *steps[::-1]) for token in ("/", *_TOKEN.findall(step), "/", "*"))
    plain = "".join(token[-1] if _is_plain(token) else "\0" for token in tokens).split("\0")
    return _Rule(
        # The name tells more than the folders above it, which many files share.
        next((text for text in plain if len(text.strip("/")) > 2), max(plain, key=len)),
        regex.compile(f"/({_source(name, lenient)})(?=/)", regex.S),
        regex.compile(folder, regex.S) if anchored and folder != _ANY_FOLDERS else None,
    )


def _is_any_depth(step: str) -> bool:
    return len(step) > 1 and not step.strip("*")


def _is_plain(token: str) -> bool:
    return token[0] not in "*?" and (token[0] != "[" or len(token) == 1)


def _source(step: str, lenient: bool) -> str:
    parts = []
    for token in _TOKEN.findall(step):
        if _is_plain(token):
            parts.append(regex.escape(token[-1]))
        elif token[0] == "[":
            members = regex.sub(r"\\(.)", lambda escaped: regex.escape(escaped[1]), token[1:])
            one_of = "(?!/)[" + regex.sub("^!", "^", members)
            parts.append(_or_as_written(one_of, token) if lenient else one_of)
        else:
            parts.append("[^/]" if token == "?" else "[^/]*")
    return "".join(parts)


def _or_as_written(one_of: str, token: str) -> str:
    """Web frameworks have folders named `[id]` or `[user-id]`."""
    try:
        regex.compile(one_of)
    except regex.error:
        if len(token) == len("[z-a]"):
            raise
        return regex.escape(token)
    return f"(?:{regex.escape(token)}|{one_of})"


def _alternatives(glob: str) -> set[str]:
    """Braces without a comma also stand for themselves, as templates have folders named `{{name}}`."""
    found, pending = set[str](), {glob}
    while pending:
        text = pending.pop()
        if braces := _INNERMOST_BRACES.search(text):
            before, after = text[: braces.start()], text[braces.end() :]
            choices = regex.split(r"(?<!\\),", braces[1])
            choices += [rf"\{{{braces[1]}\}}"] * (len(choices) == 1)
            pending |= {before + choice + after for choice in choices}
        else:
            found.add(text)
        if len(found) + len(pending) > _MAX_ALTERNATIVES:
            raise Refusal("The glob has too many alternatives. Use * for some of them.")
    return found


class Glob:
    """Picks files by their path below a folder. A leading ! picks all the others."""

    def __init__(self, glob: str) -> None:
        self._negated = glob.startswith("!")
        glob = glob.removeprefix("!")
        glob = glob.removeprefix(".") if glob.startswith("./") else glob
        glob += "**" if glob.endswith("/") else ""
        whole = {(each, "/" in glob) for each in _alternatives(glob)}
        # Agents also list several with commas, which a name may hold too.
        listed = {
            (part, "/" in part) for each, _ in whole if "," in each for part in re.split(", *", each) if part
        }
        try:
            self._rules = [_rule(each, anchored=anchored, lenient=True) for each, anchored in whole | listed]
        except regex.error:
            raise Refusal("The glob is malformed. Write it like src/**/*.{js,ts}.") from None

    def matches(self, *spellings: str) -> bool:
        """For one path, which can be spelled in several ways."""
        name = spellings[0].rpartition("/")[2]
        return bool(self.among([name], {path.removesuffix(name) for path in spellings}))

    def among(self, names: list[str], spellings: set[str]) -> list[str]:
        """Of the names in one folder, whose path can be spelled in several ways."""
        text = joined(names)
        picked: set[str] = set()
        for rule in self._rules:
            for folder in spellings:
                if rule.clue in text or rule.clue in f"/{folder}":
                    picked.update(rule.picks(folder, text))
        return [name for name in names if (name in picked) != self._negated]


class IgnoreFile:
    def __init__(self, text: str) -> None:
        # Each rule with its line's number, whether it ignores, and whether it is for folders only.
        self._by_clue: dict[str, list[tuple[int, _Rule, bool, bool]]] = {}
        for number, line in enumerate(text.split("\n")):
            line = _TRAILING_SPACE.sub("", line.removesuffix("\r"))
            glob = line.removeprefix("!").removesuffix("/")
            if not glob or line.startswith("#"):
                continue
            try:
                rule = _rule(glob, anchored="/" in glob)
            except regex.error:
                continue  # git lets a malformed rule match nothing
            entry = (number, rule, not line.startswith("!"), line.endswith("/"))
            self._by_clue.setdefault(rule.clue, []).append(entry)
        # Most clues are a whole name or an extension, and a set finds those sooner than a search for each.
        self._names = {clue[1:-1] for clue in self._by_clue if regex.fullmatch("/[^/]+/", clue)}
        self._extensions = set(filter(_EXTENSION.fullmatch, self._by_clue))
        self._others = self._by_clue.keys() - self._extensions - {f"/{name}/" for name in self._names}

    def verdicts(self, folder: str, names: str, folders: set[str]) -> Iterator[tuple[str, bool]]:
        """Whether each of the `joined` names that a rule speaks of is ignored. The last word counts."""
        text = f"/{folder}{names}"
        clues = [
            *(f"/{name}/" for name in self._names.intersection(text.split("/"))),
            *self._extensions.intersection(_EXTENSION.findall(text)),
            *filter(text.__contains__, self._others),
        ]
        for _, rule, ignores, folders_only in sorted(each for clue in clues for each in self._by_clue[clue]):
            if folders or not folders_only:
                for name in rule.picks(folder, names):
                    if not folders_only or name in folders:
                        yield name, ignores
