"""What is wrong with a script, as far as can be told without running it.

Syntax, and which modules a Python script may import, are for the sandbox to judge when it loads the script.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.options import (
    OPTIONS,
    AgentOptions,
    Options,
    near_miss,
    option_name,
    read_options,
)
from mcp_workflows.domain.script import Meta, Script
from mcp_workflows.scripts.hints import NO_IMPORTS
from mcp_workflows.scripts.javascript_tree import JavaScriptTree, field_of, parts, text
from mcp_workflows.scripts.language import parse
from mcp_workflows.scripts.python_tree import PythonTree
from mcp_workflows.scripts.syntax import ASYNC_GLOBALS, OptionUse, position
from mcp_workflows.scripts.unawaited import unawaited_uses

Severity = Literal["error", "warning"]
# A finding whose position is still an offset.
_Spotted = tuple[Severity, str, int]

_OPTIONS: dict[str, type[Options]] = {**OPTIONS, "vote": AgentOptions}
# The sandbox takes these, and passes the rest to agent().
_VOTE_OPTIONS = ("voters", "by")
_UNREPEATABLE = (
    "{} reads the clock or a random number, so the run could not be resumed. Pass the value in args."
)
_JAVASCRIPT_UNREPEATABLE = {
    "Date": {"now"},
    "Math": {"random"},
    "performance": {"now"},
    "crypto": {"randomUUID", "getRandomValues"},
}
_JAVASCRIPT_ABSENT = {
    "require|fetch": NO_IMPORTS,
    "setTimeout|setInterval|setImmediate": "A workflow has no timers. agent() takes timeoutMs.",
    "eval|Function": "A workflow cannot turn text into code. For data, use JSON.parse.",
}
_FUNCTIONS = (*ASYNC_GLOBALS, "phase", "log", "usage")
_MEMBERS_OF_FUNCTIONS = frozenset({"call", "apply", "bind", "toString"})
_NO_METHODS = "{0} is a plain function, and has no {0}.{1}(). Call {0}(...) itself."
_PYTHON_UNREPEATABLE = re.compile(r"(?:time|random)\.(?!sleep)\w+|datetime\.\w+\.(?:now|utcnow|today)")


@dataclass(frozen=True)
class Finding:
    severity: Severity
    message: str
    line: int | None
    column: int | None


def check_script(script: Script) -> list[Finding]:
    """In the order of the source. An error fails when the script reaches it."""
    tree = parse(script.source, script.language)
    findings = []
    if script.meta == Meta() and not tree.syntax_fault():
        message = "The script has no meta. It can run, but a saved workflow needs one."
        findings.append(Finding("warning", message, None, None))
    spotted = [*(_in_python(tree) if isinstance(tree, PythonTree) else _in_javascript(tree))]
    for function, offset in unawaited_uses(tree):
        spotted.append(
            ("error", f"This uses {function}() before it is done. Write (await {function}(...)).", offset)
        )
    for function, kind in _OPTIONS.items():
        if not tree.binds(function):
            for uses in tree.options(function):
                spotted += _in_options(kind, function, uses)
    # Calls that share one object of options share its faults.
    for severity, message, offset in sorted(dict.fromkeys(spotted), key=lambda found: found[2]):
        findings.append(Finding(severity, message, *position(script.source, offset)))
    return findings


def _in_options(kind: type[Options], function: str, uses: list[OptionUse]) -> Iterator[_Spotted]:
    sound = {}
    for use in uses:
        if function == "vote" and use.key in _VOTE_OPTIONS:
            continue
        if function == "vote" and (meant := near_miss(use.key, _VOTE_OPTIONS)):
            yield "error", f"vote() has no option {use.key!r}. Did you mean {meant!r}?", use.offset
            continue
        try:
            is_known = option_name(kind, use.key) is not None
            _, warnings = read_options(
                kind, function, {use.key: use.value if is_known or use.value is not None else ""}
            )
            if is_known:
                sound[use.key] = use.value
            yield from (
                ("warning", each.replace("was ignored", "will be ignored"), use.offset) for each in warnings
            )
        except Refusal as refusal:
            sound.pop(use.key, None)
            yield "error", str(refusal), use.offset
    try:
        read_options(kind, function, sound)
    except Refusal as refusal:
        yield "error", str(refusal), uses[0].offset


def _in_javascript(tree: JavaScriptTree) -> Iterator[_Spotted]:
    for owner, members in _JAVASCRIPT_UNREPEATABLE.items():
        for name in () if tree.declares(owner) else tree.names(owner):
            member = field_of(name, "member_expression", "object")
            made = field_of(name, "new_expression", "constructor")
            if member and text(member.child_by_field_name("property")) in members:
                yield "error", _UNREPEATABLE.format(text(member)), tree.offset(name)
            elif owner == "Date" and made and not parts(made.child_by_field_name("arguments")):
                yield "error", _UNREPEATABLE.format("new Date()"), tree.offset(made)
            elif owner == "Date" and field_of(name, "call_expression", "function"):
                yield "error", _UNREPEATABLE.format("Date()"), tree.offset(name)
    for pattern, message in _JAVASCRIPT_ABSENT.items():
        for name in tree.names(pattern):
            used = field_of(name, "call_expression", "function") or field_of(
                name, "new_expression", "constructor"
            )
            tested = re.search(rf"\btypeof\s+{text(name)}\b", tree.source)
            if used and not tested and not tree.declares(text(name)):
                yield "error", message, tree.offset(name)
    for name in tree.names("|".join(_FUNCTIONS)):
        member = field_of(name, "member_expression", "object")
        if member and field_of(member, "call_expression", "function") and not tree.binds(text(name)):
            method = text(member.child_by_field_name("property"))
            if method not in _MEMBERS_OF_FUNCTIONS and text(member) not in _tested_or_set(tree):
                yield "error", _NO_METHODS.format(text(name), method), tree.offset(name)
    for keyword in tree.tokens("import"):
        if keyword.type == "import":
            yield "error", NO_IMPORTS, tree.offset(keyword)


def _tested_or_set(tree: JavaScriptTree) -> set[str]:
    """Members that the script looks for before it uses them, or adds itself."""
    found = re.findall(r"\btypeof\s+(\w+\.\w+)|(\w+\.\w+)\s*(?:=|\?|&&|\|\||\))", tree.source)
    return {member for pair in found for member in pair}


def _in_python(tree: PythonTree) -> Iterator[_Spotted]:
    imported: dict[str, str] = {}
    for node in tree.nodes:
        if isinstance(node, ast.Import):
            imported |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    for call in (node for node in tree.nodes if isinstance(node, ast.Call)):
        callee, members = call.func, ""
        while isinstance(callee, ast.Attribute):
            members = f".{callee.attr}{members}"
            callee = callee.value
        if members and isinstance(callee, ast.Name) and callee.id in _FUNCTIONS and not tree.binds(callee.id):
            yield "error", _NO_METHODS.format(callee.id, members[1:]), tree.offset(call)
        if isinstance(callee, ast.Name) and callee.id in imported and not tree.declares(callee.id):
            path = imported[callee.id] + members
            if _PYTHON_UNREPEATABLE.fullmatch(path):
                yield "error", _UNREPEATABLE.format(f"{path}()"), tree.offset(call)
