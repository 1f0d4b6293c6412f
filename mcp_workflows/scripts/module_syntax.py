"""Turns a JavaScript module into a function body, leaving every other token at its line and column."""

import re
from typing import TYPE_CHECKING

from mcp_workflows.scripts.javascript_tree import JavaScriptTree, inside_function, key_of, parts, text
from mcp_workflows.scripts.syntax import GLOBALS, SyntaxFault

if TYPE_CHECKING:
    from tree_sitter import Node

# As long as the word `default`, which it replaces.
_KEEP_DEFAULT = "var $d="
_ARGS_PARAMETERS = {"args", "input", "inputs", "params"}
_DECLARATION = re.compile(r"export\s+(?:const|let|var|function|async|class|default|interface|type|enum)\b")


def function_body(tree: JavaScriptTree) -> str:
    """Raises `SyntaxFault` for a default export that cannot be run."""
    body = list(tree.source)
    ending = ""

    def overwrite(node: "Node", replacement: str = "") -> None:
        start, end = tree.span(node)
        body[start:end] = re.sub(r"[^\n]", " ", tree.source[start:end])
        body[start : start + len(replacement)] = replacement

    if (first := tree.root.child(0)) and first.type == "hash_bang_line":
        overwrite(first)
    for keyword in tree.tokens("export"):
        statement = keyword.parent
        if statement is None or statement.type != "export_statement":
            # In broken source the engine should report the real fault, not this word.
            if keyword.type != "string_fragment" and _DECLARATION.match(tree.source, tree.offset(keyword)):
                overwrite(keyword)
        elif default := next((child for child in statement.children if child.type == "default"), None):
            exported = parts(statement)[-1]
            name = text(exported.child_by_field_name("name")) if "declaration" in exported.type else ""
            overwrite(keyword)
            overwrite(default, "" if name else _KEEP_DEFAULT)
            ending = _run_default(tree, exported, name)
        elif [part.type for part in parts(statement)] == ["export_clause"]:
            overwrite(statement, ";")
        elif not statement.child_by_field_name("source"):
            overwrite(keyword)
    return "".join(body) + ending


def _run_default(tree: JavaScriptTree, exported: "Node", declared: str) -> str:
    """The line that runs an exported function, or returns an exported value."""
    if "class" in exported.type or any(_is_entry_point(member) for member in parts(exported)):
        if tree.root.has_error:
            return ""
        raise SyntaxFault(
            "A workflow cannot be exported as an object or a class. Write its steps at the top level, "
            "or export one function.",
            tree.offset(exported),
        )
    name = declared or (text(exported) if exported.type == "identifier" else "")
    function = exported
    for use in tree.names(re.escape(name)) if name else ():
        holder = use.parent
        if name == "meta" or (holder and holder.type == "call_expression" and not inside_function(use)):
            # The script runs it itself.
            return ""
        if holder and holder.child_by_field_name("name") == use:
            function = holder.child_by_field_name("value") or holder
    listed = parts(function.child_by_field_name("parameters"))
    parameters = [text(node) for node in listed] or [text(function.child_by_field_name("parameter"))]
    given = [
        "args" if parameter.split("=")[0].strip() in _ARGS_PARAMETERS else "{" + ", ".join(GLOBALS) + "}"
        for parameter in parameters
    ]
    value = declared or "$d"
    return f"\n;return typeof {value} === 'function' ? await {value}({', '.join(given)}) : {value}"


def _is_entry_point(member: "Node") -> bool:
    return member.type == "method_definition" or key_of(member) in ("run", "main", "execute", "handler")
