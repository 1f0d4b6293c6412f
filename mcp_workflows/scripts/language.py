"""Which language a script is in: as told, else by its extension, else by its source."""

import re
from pathlib import Path

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.script import Language
from mcp_workflows.domain.text import one_line
from mcp_workflows.scripts.javascript_tree import JavaScriptTree, parse_javascript
from mcp_workflows.scripts.python_tree import META_START, PythonTree, parse_python

_NAMES: dict[str, Language] = {
    "javascript": "javascript",
    "js": "javascript",
    "python": "python",
    "py": "python",
}
_SUFFIXES: dict[str, Language] = {
    ".js": "javascript",
    ".mjs": "javascript",
    ".cjs": "javascript",
    ".py": "python",
}
_JAVASCRIPT_META = re.compile(r"^[ \t]*(?:export\s+)?const\s+meta\b", re.M)
_JAVASCRIPT_SIGNS = re.compile(
    r"\b(?:const|let|var)\s+[\w$\[{]|\bfunction\b\s*[\w$]*\s*\(|=>|[=!]==|&&|\|\||\?\?|\$\{|\bnew [A-Z]"
    r"|^[ \t]*(?://|/\*|export |throw )|\)\s*\{|;$|\b(?:null|undefined|true|false)\b|[{,]\s*\w+: ",
    re.M,
)
_PYTHON_SIGNS = re.compile(
    r"^[ \t]*(?:async )?(?:def|elif|except|raise|with|from)\b|^[ \t]*(?:if|for|while|else|try)\b(?! ?[({])"
    r"|^[ \t]*#(?!!)|^[ \t]*import [\w, .]+$|^[ \t]*\w+ = |\blambda\b|\b(?:None|True|False)\b|\bf[\"']|\"\"\""
    r"|, ?\w+=[^=>]|\bfor \w+ in\b",
    re.M,
)


def parse(source: str, language: Language) -> JavaScriptTree | PythonTree:
    return parse_python(source) if language == "python" else parse_javascript(source)


def choose_language(source: str, told: str | None, path: Path | None) -> Language:
    if told:
        if language := _NAMES.get(told.strip().lower()):
            return language
        raise Refusal(f"Unknown language {one_line(told, 40)!r}. Use javascript or python, or leave it out.")
    if path and (language := _SUFFIXES.get(path.suffix.lower())):
        return language
    return _from_source(source)


def _from_source(source: str) -> Language:
    javascript_meta, python_meta = _JAVASCRIPT_META.search(source), META_START.search(source)
    # Either marker may be a line of a prompt in the other language, so each is checked.
    if javascript_meta and not (python_meta and python_meta.start() < javascript_meta.start()):
        return "javascript" if parse_python(source).syntax_fault() else "python"
    python = parse_python(source)
    if python_meta and not (python.syntax_fault() and parse_javascript(source).is_text(python_meta.start())):
        return "python"
    match python.syntax_fault() is None, parse_javascript(source).syntax_fault() is None:
        case True, True:
            return "python" if python.is_only_python() else "javascript"
        case True, False:
            return "python"
        case False, True:
            return "javascript"
        case _:
            return likelier_language(source)


def likelier_language(source: str) -> Language:
    """By its looks alone, for source that does not parse."""
    more_python = len(_PYTHON_SIGNS.findall(source)) > len(_JAVASCRIPT_SIGNS.findall(source))
    return "python" if more_python else "javascript"
