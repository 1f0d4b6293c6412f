"""Globs as git reads them in ignore files, and as agents write them (with braces) to pick files."""

import regex

from mcp_workflows.domain.errors import Refusal

# Matching one path takes microseconds; only a glob such as *a*a*a*a*a*b comes near this.
_MATCH_SECONDS = 2
_TOKEN = regex.compile(r"\\.|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]])*\]|(?<![^/{,])\*{2,}(?:/|$)|\*+|.", regex.S)
_TRAILING_SPACE = regex.compile(r"(?<!\\) +$")


def _translate(glob: str, *, braces: bool) -> str:
    """A glob with no inner slash matches a name at any depth; any other, a path from the top."""
    parts = ["" if "/" in glob else "(?:.*/)?"]
    glob = glob.removeprefix("/")
    braces = braces and glob.count("{") == glob.count("}")
    depth = 0
    for match in _TOKEN.finditer(glob):
        token = match[0]
        if token.startswith("**") and token.endswith("/"):
            parts.append("(?:.*/)?")
        elif token.startswith("**") and match.end() == len(glob) and glob[: match.start()][-1:] in "/":
            parts.append(".+")
        elif token[0] == "*":
            parts.append("[^/]*")
        elif token == "?":
            parts.append("[^/]")
        elif token[0] == "[" and len(token) > 1:
            members = regex.sub(r"\\(.)", lambda escaped: regex.escape(escaped[1]), token[1:])
            parts.append("(?!/)[" + regex.sub("^!", "^", members))
        elif braces and (token == "{" or (depth and token in ",}")):
            depth += {"{": 1, "}": -1}.get(token, 0)
            parts.append({"{": "(?:", ",": "|", "}": ")"}[token])
        else:
            parts.append(regex.escape(token[-1]))
    return "".join(parts)


class Glob:
    """Picks files by their path below a folder. A leading ! picks all the others."""

    def __init__(self, glob: str) -> None:
        self._negated = glob.startswith("!")
        glob = glob.removeprefix("!")
        glob = glob.removeprefix(".") if glob.startswith("./") else glob
        glob += "**" if glob.endswith("/") else ""
        try:
            self._pattern = regex.compile(_translate(glob, braces=True), regex.S)
        except regex.error:
            raise Refusal("The glob is malformed. Write it like src/**/*.{js,ts}.") from None

    def matches(self, *spellings: str) -> bool:
        hits = (self._pattern.fullmatch(path, concurrent=False, timeout=_MATCH_SECONDS) for path in spellings)
        return any(hits) != self._negated


class IgnoreFile:
    def __init__(self, text: str) -> None:
        rules = []
        for line in reversed(text.split("\n")):
            line = _TRAILING_SPACE.sub("", line.removesuffix("\r"))
            glob = line.removeprefix("!").removesuffix("/")
            if not glob or line.startswith("#"):
                continue
            source = _translate(glob, braces=False)
            try:
                regex.compile(source)
            except regex.error:
                continue  # git lets a malformed rule match nothing
            rules.append((source, not line.startswith("!"), line.endswith("/")))
        # One alternation for files and one for folders, last rule first, so that one match decides.
        self._by_kind = {}
        for is_folder in (False, True):
            own = [
                (source, ignores) for source, ignores, folders_only in rules if is_folder or not folders_only
            ]
            pattern = regex.compile("|".join(f"({source})" for source, _ in own), regex.S)
            self._by_kind[is_folder] = pattern, [ignores for _, ignores in own]

    def ignores(self, path: str, *, is_folder: bool) -> bool | None:
        """None if no rule speaks of this path. The caller deals with ignored folders above it."""
        pattern, verdicts = self._by_kind[is_folder]
        match = pattern.fullmatch(path, concurrent=False, timeout=_MATCH_SECONDS)
        return verdicts[match.lastindex - 1] if match and match.lastindex else None
