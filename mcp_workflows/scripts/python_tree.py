"""Python as `ast` sees it, which accepts `await` and `return` at the top level."""

import ast
import builtins
import math
import re
import warnings
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import accumulate, islice
from typing import Any

from mcp_workflows.domain.text import one_line, well_formed
from mcp_workflows.scripts.syntax import (
    MAX_LITERAL_DEPTH,
    META_KEYS,
    MetaLiteral,
    OptionUse,
    SyntaxFault,
    not_a_literal,
)

META_START = re.compile(r"^meta[ \t]*(?::[^=\n]+)?=[ \t]*\{", re.M)
# Names that JavaScript would find undeclared.
_PYTHON_NAMES = frozenset(dir(builtins)) - {"print", "eval", "TypeError", "SyntaxError", "ReferenceError"}
# Assigning to one of these is no sign of Python. Names such as `merge` are as likely a script's own.
_ASSIGNED_IN_JAVASCRIPT = frozenset(
    {"agent", "pipeline", "parallel", "workflow", "shell", "ask", "phase", "log", "args", "budget", "usage"}
)
_META_ENDS_TRIED = 50


def _parse(source: str) -> ast.Module | SyntaxError:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error) or "the script is nested too deeply")


class PythonTree:
    def __init__(self, source: str) -> None:
        self.source = source
        self._parsed = _parse(source)
        self._lines = source.split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines)]

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return list(ast.walk(self._parsed)) if isinstance(self._parsed, ast.Module) else []

    def span(self, node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int]:
        def offset(line: int, byte: int) -> int:
            return self._starts[line - 1] + len(self._lines[line - 1].encode()[:byte].decode(errors="ignore"))

        return offset(node.lineno, node.col_offset), offset(node.end_lineno or 1, node.end_col_offset or 0)

    def offset(self, node: ast.expr | ast.stmt | ast.keyword) -> int:
        return self.span(node)[0]

    def syntax_fault(self) -> SyntaxFault | None:
        error = self._parsed
        if not isinstance(error, SyntaxError):
            return None
        line = min(error.lineno or 1, len(self._lines))
        column = min(max(error.offset or 1, 1), len(self._lines[line - 1]) + 1)
        return SyntaxFault(f"SyntaxError: {error.msg}", self._starts[line - 1] + column - 1)

    def is_only_python(self) -> bool:
        """Of source that parses as JavaScript too: keyword arguments, None or undeclared variables."""
        # In {type: 'string'}, `type` is a JavaScript key, not Python's builtin.
        keys = {key for node in self.nodes if isinstance(node, ast.Dict) for key in node.keys}
        for node in self.nodes:
            match node:
                case ast.keyword() | ast.Pass() | ast.Constant(value=None | True | False):
                    return True
                case ast.Name(id=name, ctx=ast.Store()) if name not in _ASSIGNED_IN_JAVASCRIPT:
                    return True
                case ast.Name(id=name) if name in _PYTHON_NAMES and node not in keys:
                    return True
        return False

    def binds(self, name: str) -> bool:
        """Whether the script gives the name a meaning of its own anywhere, in any way."""
        imported = (node.asname or node.name for node in self.nodes if isinstance(node, ast.alias))
        from_heapq = name == "merge" and "from heapq import *" in self.source
        return self.declares(name) or name in imported or from_heapq

    def declares(self, name: str) -> bool:
        """The same, except by an import."""
        return name in map(self.name_bound_by, self.nodes)

    @staticmethod
    def name_bound_by(node: ast.AST) -> str | None:
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                return name
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.MatchAs():
                return node.name
        return None

    def options(self, function: str) -> Iterator[list[OptionUse]]:
        """For each call of `function`, the options that can be seen without running it."""
        for node in self.nodes:
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == function:
                uses = [self._use(word.arg, word.value, word) for word in node.keywords if word.arg]
                for given in node.args[1:2]:
                    if isinstance(given, ast.Dict):
                        uses += [self._use(name, value, key) for name, key, value in _named(given)]
                yield uses

    def _use(self, name: str, value: ast.expr, written_at: ast.expr | ast.keyword) -> OptionUse:
        try:
            return OptionUse(name, self._literal(value), self.offset(written_at))
        except SyntaxFault:
            return OptionUse(name, None, self.offset(written_at))

    def meta(self) -> MetaLiteral | None:
        """Raises `SyntaxFault` if it is not a pure literal."""
        for statement in self._leading_statements():
            match statement:
                case (
                    ast.Assign(targets=[ast.Name(id="meta")], value=value)
                    | ast.AnnAssign(target=ast.Name(id="meta"), value=ast.expr() as value)
                ) if _is_meta(value):
                    literal = self._literal(value)
                    assert isinstance(value, ast.Dict)
                    spans = {name: self.span(item) for name, _, item in _named(value)}
                    return MetaLiteral(literal, self.offset(value), spans)
        return None

    def _leading_statements(self) -> list[ast.stmt]:
        """All of them; or, with a syntax error further down, those up to the end of meta."""
        if isinstance(self._parsed, ast.Module):
            return self._parsed.body
        if start := META_START.search(self.source):
            for end in islice(
                re.compile(r"\}[ \t]*$", re.M).finditer(self.source, start.end()), _META_ENDS_TRIED
            ):
                if isinstance(head := _parse(self.source[: end.end()]), ast.Module):
                    return head.body
        return []

    def _literal(self, node: ast.expr, depth: int = 0) -> Any:
        if depth > MAX_LITERAL_DEPTH:
            raise SyntaxFault(
                f"meta is nested more than {MAX_LITERAL_DEPTH} deep. Flatten it.", self.offset(node)
            )
        match node:
            case ast.Constant(value=str(written)):
                return well_formed(written)
            case ast.Constant(value=None | int() as value):
                return value
            case ast.Constant(value=float(number)) if math.isfinite(number):
                return number
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float()) as operand):
                return -self._literal(operand)
            case ast.BinOp(op=ast.Add()):
                pieces = [self._literal(side, depth + 1) for side in (node.left, node.right)]
                if all(isinstance(piece, str) for piece in pieces):
                    return "".join(pieces)
            case ast.List() | ast.Tuple():
                return [self._literal(item, depth + 1) for item in node.elts]
            case ast.Dict():
                return {
                    self._key(key, value): self._literal(value, depth + 1)
                    for key, value in zip(node.keys, node.values, strict=True)
                }
        start, end = self.span(node)
        raise not_a_literal(f"`{one_line(self.source[start:end], 40)}`", start)

    def _key(self, key: ast.expr | None, value: ast.expr) -> str:
        if key is None:
            raise not_a_literal("`**`", self.offset(value))
        if isinstance(key, ast.Constant) and isinstance(key.value, str):
            return key.value
        raise SyntaxFault('The keys of meta must be strings in quotes, such as "name".', self.offset(key))


def _named(node: ast.Dict) -> Iterator[tuple[str, ast.expr, ast.expr]]:
    for key, value in zip(node.keys, node.values, strict=True):
        if isinstance(key, ast.Constant) and isinstance(key.value, str):
            yield key.value, key, value


def _is_meta(value: ast.expr) -> bool:
    """False for an ordinary variable that happens to have the name."""
    match value:
        case ast.Dict(keys=keys):
            names = [key.id if isinstance(key, ast.Name) else getattr(key, "value", None) for key in keys]
            return not META_KEYS.isdisjoint(names)
        case ast.Call(func=ast.Name(id="dict"), keywords=keywords):
            return not META_KEYS.isdisjoint(word.arg for word in keywords)
    return False


# Reading, listing and checking look at the same source in turn.
parse_python = lru_cache(maxsize=4)(PythonTree)
