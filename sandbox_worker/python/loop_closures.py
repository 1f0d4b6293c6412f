"""A function made in a loop keeps that round's values, so `[lambda: agent(x) for x in xs]` sends each x.

A lambda takes the values when it is made. A function with a name takes them each time that the loop uses
the name, so one that is called on the spot behaves as in plain Python. Variables that some function
declares `nonlocal` or `global` stay shared.
"""

import ast
from types import CellType, FunctionType
from typing import Any

from sandbox_worker.python.scopes import Comprehension, bound_names, declared_outer, helper, own_nodes

Definition = ast.FunctionDef | ast.AsyncFunctionDef


class LoopClosures(ast.NodeTransformer):
    """Rewrites one scope, whose statements are `body`."""

    def __init__(self, body: list[Any]) -> None:
        self._shared = declared_outer(node for statement in body for node in ast.walk(statement))
        self._changing: frozenset[str] = frozenset()
        # The loop's functions that have names, and the variables that each must go on sharing.
        self._named: dict[str, set[str]] = {}

    def visit_For(self, node: ast.For | ast.AsyncFor | ast.While) -> ast.AST:
        outer = self._changing, self._named
        targets = set() if isinstance(node, ast.While) else bound_names([node.target])
        self._changing |= targets | (bound_names([node]) - self._shared)
        self._named = dict(self._named)
        for inner in own_nodes(node.body):
            if isinstance(inner, Definition) and not inner.decorator_list:
                self._named[inner.name] = declared_outer(ast.walk(inner)) | _polled(inner, node)
            elif name := _lambda_name(inner):
                self._named[name] = set()
        self.generic_visit(node)
        self._changing, self._named = outer
        return node

    visit_AsyncFor = visit_While = visit_For

    def visit_ListComp(self, node: Comprehension) -> ast.AST:
        outer = self._changing
        self._changing |= bound_names([node, *(part.target for part in node.generators)])
        self.generic_visit(node)
        self._changing = outer
        return node

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        if isinstance(node.value, ast.Lambda) and _lambda_name(node) in self._named:
            self._enter(node.value)
            return node
        return self.generic_visit(node)

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        self._enter(node)
        return self._keeping(node, set(), node) if self._changing else node

    def visit_FunctionDef(self, node: Definition) -> ast.AST:
        self._enter(node)
        if self._changing and node.decorator_list:
            node.decorator_list.append(self._keeping(node, declared_outer(ast.walk(node)) | {node.name}))
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self._named and isinstance(node.ctx, ast.Load):
            return self._keeping(node, self._named[node.id], node)
        return node

    def _enter(self, node: Definition | ast.Lambda) -> None:
        LoopClosures([node.body] if isinstance(node, ast.Lambda) else node.body).generic_visit(node)

    def _keeping(self, at: ast.AST, shared: set[str], function: ast.expr | None = None) -> ast.Call:
        names: list[Any] = [self._changing - shared, frozenset(self._named)]
        keeper = helper("keeper", at, *map(ast.Constant, names))
        return keeper if function is None else ast.copy_location(ast.Call(keeper, [function], []), at)


def _lambda_name(node: ast.AST) -> str | None:
    match node:
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Lambda()):
            return name
    return None


def _polled(function: Definition, loop: ast.For | ast.AsyncFor | ast.While) -> set[str]:
    """A function with a `while` may be watching for what the round sets later, such as `stop = True`."""
    if not any(isinstance(node, ast.While) for node in ast.walk(function)):
        return set()
    return bound_names(
        node for node in own_nodes(loop.body) if isinstance(node, ast.Name) and node.lineno > function.lineno
    )


def keeper(changing: frozenset[str], named: frozenset[str]) -> Any:
    """Gives a decorator that copies a function with the present values of the `changing` variables."""

    def keep(function: Any, copies: dict[int, CellType] | None = None) -> Any:
        if not isinstance(function, FunctionType) or changing.isdisjoint(function.__code__.co_freevars):
            return function
        copies = {} if copies is None else copies
        cells = []
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if name in changing and id(cell) not in copies and _is_filled(cell):
                copies[id(cell)] = kept = CellType(cell.cell_contents)
                if name in named:
                    kept.cell_contents = keep(cell.cell_contents, copies)
            cells.append(copies.get(id(cell), cell))
        copy = FunctionType(
            function.__code__, function.__globals__, function.__name__, function.__defaults__, tuple(cells)
        )
        copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
        return copy

    return keep


def _is_filled(cell: CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True
