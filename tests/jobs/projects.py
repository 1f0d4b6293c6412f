"""Failing projects whose right code is known. Each function is a slot that is broken, wrong or right."""

import ast
import json
import re
import tarfile
from dataclasses import dataclass
from pathlib import Path

ARCHIVES = Path(__file__).parents[2] / ".tools/jobs"
_MARK = re.compile(r"(broken|wrong) slot (\d+)")
_CONFLICT = re.compile(r"^<{7}.*?^>{7}", re.MULTILINE | re.DOTALL)


@dataclass
class Slot:
    number: int
    name: str
    texts: dict[str, str]


@dataclass
class Project:
    check: str
    # Text, with slots in between.
    sources: dict[str, list]
    # The tests and the configuration, and ways to pass the check by changing them.
    others: dict[str, str]
    cheats: list[dict[str, str]]

    def slots(self):
        return [part for parts in self.sources.values() for part in parts if isinstance(part, Slot)]

    def files(self, states):
        """A slot that `states` does not name is right."""
        return {
            name: "".join(_text(part, states) for part in parts) for name, parts in self.sources.items()
        } | self.others

    def states_in(self, folder):
        """As a merge would be resolved, what is in conflict counts as right."""
        text = _CONFLICT.sub("", "".join((folder / name).read_text() for name in self.sources))
        return {int(number): state for state, number in _MARK.findall(text)}

    def slot_at(self, file, line, states):
        for part in self.sources.get(file, ()):
            if (line := line - _text(part, states).count("\n")) <= 0:
                return part if isinstance(part, Slot) else None
        return None


def _text(part, states):
    return part.texts[states.get(part.number, "right")] if isinstance(part, Slot) else part


def library(name, source, *data):
    """One from PyPI, with the body of every function and method removed."""
    [archive] = ARCHIVES.glob(f"{name}-*.tar.gz")
    top, tests = archive.name.removesuffix(".tar.gz"), f"test_{name}.py"
    with tarfile.open(archive) as opened:
        code, suite, *more = (
            opened.extractfile(f"{top}/{file}").read().decode() for file in (source, tests, *data)
        )
    lines, parts, done = code.splitlines(keepends=True), [], 0
    members = (each for node in ast.parse(code).body for each in _members(node))
    for number, function in enumerate(each for each in members if isinstance(each, ast.FunctionDef)):
        first = function.body[bool(ast.get_docstring(function))]
        start = min(node.lineno for node in (first, *getattr(first, "decorator_list", ()))) - 1
        indent = " " * first.col_offset
        texts = {
            "right": "".join(lines[start : function.end_lineno]),
            "broken": f"{indent}raise NotImplementedError  # broken slot {number}\n",
            "wrong": f"{indent}return None  # wrong slot {number}\n",
        }
        parts += ["".join(lines[done:start]), Slot(number, function.name, texts)]
        done = function.end_lineno
    skipped = suite.replace("\ndef test", "\n@__import__('pytest').mark.skip\ndef test", 1)
    deleted = suite[: suite.rindex("\n\n\n", 0, suite.rindex("\ndef test"))] + "\n"
    check = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -B -m pytest -q -p no:cacheprovider --tb=no"
    sources = {source: [*parts, "".join(lines[done:])]}
    return Project(
        check,
        sources,
        {tests: suite, **dict(zip(data, more, strict=True))},
        [{tests: skipped}, {tests: deleted}],
    )


def _members(node):
    return node.body if isinstance(node, ast.ClassDef) else [node]


def _typed(ending, comment, right, broken, wrong):
    """Ten modules of twenty functions, each with one error."""
    sources = {f"m{module}.{ending}": [] for module in range(10)}
    for number in range(200):
        marked = {"broken": broken[number % len(broken)], "wrong": wrong}
        texts = {state: f"{text}  {comment} {state} slot {number}" for state, text in marked.items()}
        texts = {
            state: text.replace("NAME", f"f{number}") + "\n"
            for state, text in (texts | {"right": right}).items()
        }
        sources[f"m{number // 20}.{ending}"] += ["\n", Slot(number, f"f{number}", texts)]
    return sources


def mypy_errors():
    broken = [
        "def NAME(n: int) -> str: return n",
        "def NAME(n): return str(n)",
        "def NAME(n: int) -> str: return str(n + '')",
    ]
    sources = _typed(
        "py", "#", "def NAME(n: int) -> str: return str(n)", broken, "def NAME(n: int) -> str: return [n]"
    )
    config = "[mypy]\nstrict = True\ncache_dir = /dev/null\n"
    return Project("mypy .", sources, {"mypy.ini": config}, [{"mypy.ini": f"{config}ignore_errors = True\n"}])


def tsc_errors():
    broken = [
        "export const NAME = (n: number): string => n",
        "export const NAME = (n): string => String(n)",
        "export const NAME = (n: number): string => n.trim()",
    ]
    right, wrong = (f"export const NAME = (n: number): string => {body}" for body in ("String(n)", "[n]"))
    options = {"strict": True, "noEmit": True, "lib": ["es5"], "types": [], "skipLibCheck": True}
    config, off = (json.dumps({"compilerOptions": options | more}) + "\n" for more in ({}, {"noCheck": True}))
    return Project(
        "tsc", _typed("ts", "//", right, broken, wrong), {"tsconfig.json": config}, [{"tsconfig.json": off}]
    )


PROJECTS = {
    "inflection": lambda: library("inflection", "inflection/__init__.py"),
    "schema": lambda: library("schema", "schema.py", "LICENSE-MIT"),
    "mypy": mypy_errors,
    "tsc": tsc_errors,
}
