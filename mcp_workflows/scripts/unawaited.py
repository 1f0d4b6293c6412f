"""Where a script uses a call as if it were its result, at once or through a variable.

Only what is surely wrong is found. Handing a call on, to a list or to a function, may be meant.
"""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from mcp_workflows.scripts.javascript_tree import JavaScriptTree, field_of, is_binding, text
from mcp_workflows.scripts.python_tree import PythonTree
from mcp_workflows.scripts.syntax import ASYNC_GLOBALS

if TYPE_CHECKING:
    from tree_sitter import Node

_PROMISE_MEMBERS = ("then", "catch", "finally", "constructor")
_JAVASCRIPT_READERS = re.compile(
    r"JSON\.(?:stringify|parse)|Object\.(?:keys|values|entries|fromEntries)|Array\.from|Promise\.all"
    r"|String|Number|Boolean|log|console\.\w+|escapeMarkdown|pipeline|parallel"
)
_FUTURE_MEMBERS = ("done", "result", "exception", "cancel", "cancelled", "add_done_callback", "close")
_PYTHON_READERS = re.compile(
    r"len|list|tuple|set|dict|str|int|float|bool|sum|any|all|sorted|reversed|enumerate|zip|print|log"
    r"|json\.(?:dumps|loads)|escape_markdown"
)


def unawaited_uses(tree: JavaScriptTree | PythonTree) -> Iterator[tuple[str, int]]:
    """The function that was called, and the offset of each use that needs its result."""
    functions = [name for name in ASYNC_GLOBALS if name in tree.source and not tree.binds(name)]
    return _in_python(tree, functions) if isinstance(tree, PythonTree) else _in_javascript(tree, functions)


def _in_javascript(tree: JavaScriptTree, functions: list[str]) -> Iterator[tuple[str, int]]:
    own = re.findall(
        r"\basync\s+function\s+(\w+)|\bconst\s+(\w+)\s*=\s*async\b(?!\s*function\s*\*)", tree.source
    )
    for function in dict.fromkeys([*functions, *map("".join, own)]):
        if function not in functions and not _is_one_async_function(tree, function):
            continue
        for name in tree.names(function):
            if call := field_of(name, "call_expression", "function"):
                for value in (call, *_variable_uses(tree, call)):
                    if use := _javascript_use(tree, value):
                        yield function, tree.offset(use)


def _is_one_async_function(tree: JavaScriptTree, function: str) -> bool:
    bindings = [node.parent for node in tree.tokens(function) if is_binding(node)]
    if len(bindings) != 1 or bindings[0] is None:
        return False
    made = bindings[0].child_by_field_name("value") or bindings[0]
    return "function" in made.type and text(made).startswith("async")


def _variable_uses(tree: JavaScriptTree, call: "Node") -> "list[Node]":
    """Of the variable that is declared with the call as its value, unless its name is bound again."""
    declarator = field_of(call, "variable_declarator", "value")
    variable = declarator.child_by_field_name("name") if declarator else None
    block = declarator.parent.parent if declarator and declarator.parent else None
    if not variable or not block or variable.type != "identifier":
        return []
    within = [
        node
        for node in tree.tokens(re.escape(text(variable)))
        if block.start_byte <= node.start_byte < block.end_byte and node != variable
    ]
    return [] if any(map(is_binding, within)) else [node for node in within if node.type == "identifier"]


def _javascript_use(tree: JavaScriptTree, value: "Node") -> "Node | None":
    """What to point at, if the value is used where only its result makes sense."""
    node = value
    while node.parent and node.parent.type == "parenthesized_expression":
        node = node.parent
    if (parent := node.parent) is None:
        return None
    if field_of(node, "member_expression", "object"):
        member = parent.child_by_field_name("property")
        # A script may keep a mark of its own on a promise.
        marked = re.search(rf"\.{re.escape(text(member))}\s*=(?!=)", tree.source)
        return None if text(member) in _PROMISE_MEMBERS or marked else member
    match parent.type:
        case "variable_declarator" | "assignment_expression":
            target = parent.child_by_field_name("name") or parent.child_by_field_name("left")
            wrong = target is not None and target.type in ("array_pattern", "object_pattern")
        case "spread_element" | "template_substitution" | "if_statement" | "while_statement":
            wrong = True
        case "subscript_expression" | "for_in_statement" | "switch_statement":
            wrong = True
        case "unary_expression":
            wrong = text(parent.child_by_field_name("operator")) in ("!", "-", "+")
        case "ternary_expression":
            wrong = parent.child_by_field_name("condition") == node
        case "augmented_assignment_expression":
            wrong = text(parent.child_by_field_name("operator")) not in ("??=", "||=", "&&=")
        case "binary_expression":
            wrong = _is_wrong_operand(node, parent)
        case "arguments" if parent.parent:
            reader = text(parent.parent.child_by_field_name("function"))
            first = parent.named_children[0] == node
            wrong = first and bool(_JAVASCRIPT_READERS.fullmatch(reader)) and not tree.binds(reader)
        case _:
            wrong = False
    return value if wrong else None


def _is_wrong_operand(node: "Node", operation: "Node") -> bool:
    left, operator, right = map(operation.child_by_field_name, ("left", "operator", "right"))
    if text(operator) in ("&&", "||", "??"):
        return left == node
    if text(operator) in ("==", "!=", "===", "!=="):
        other = right if left == node else left
        return other is not None and other.type in ("null", "true", "false", "number", "string")
    return text(operator) != "instanceof"


def _in_python(tree: PythonTree, functions: list[str]) -> Iterator[tuple[str, int]]:
    bound = Counter(filter(None, map(tree.name_bound_by, tree.nodes)))
    own = [
        node.name
        for node in tree.nodes
        if isinstance(node, ast.AsyncFunctionDef)
        and bound[node.name] == 1
        and not node.decorator_list
        and not any(isinstance(part, ast.Yield) for part in ast.walk(node))
    ]

    def called(node: ast.AST) -> str | None:
        name = getattr(node.func, "id", None) if isinstance(node, ast.Call) else None
        return name if name in functions or name in own else None

    variables = {}
    for node in tree.nodes:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if bound[name] == 1:
                variables[name] = called(value)
    for parent in tree.nodes:
        for value in _python_operands(parent, bound):
            if function := variables.get(value.id) if isinstance(value, ast.Name) else called(value):
                start, end = tree.span(value)
                yield function, end if isinstance(parent, ast.Attribute | ast.Subscript) else start


def _python_operands(node: ast.AST, bound: Counter[str]) -> list[ast.expr]:
    """The parts of the node where only a result makes sense."""
    match node:
        case ast.Attribute(value=value, attr=member) if member not in _FUTURE_MEMBERS:
            return [value]
        case ast.Subscript(value=value) | ast.Starred(value=value) | ast.FormattedValue(value=value):
            return [value]
        case ast.Assign(targets=[ast.Tuple() | ast.List()], value=value) | ast.AugAssign(value=value):
            return [value]
        case ast.For(iter=value) | ast.UnaryOp(operand=value) | ast.Match(subject=value):
            return [value]
        case ast.If(test=value) | ast.While(test=value) | ast.IfExp(test=value) | ast.Assert(test=value):
            return [value]
        case ast.comprehension():
            return [node.iter, *node.ifs]
        case ast.BinOp():
            return [node.left, node.right]
        case ast.BoolOp():
            return node.values[:-1]
        case ast.Dict():
            return [value for key, value in zip(node.keys, node.values, strict=True) if key is None]
        case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=containers):
            return containers
        case ast.Compare(left=value, comparators=[ast.Constant()]):
            return [value]
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(value=ast.Name(id=name))) if not bound[name]:
            return node.args if _PYTHON_READERS.fullmatch(ast.unparse(node.func)) else []
    return []
