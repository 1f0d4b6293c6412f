"""Makes a script the body of an async function, with every node at its own line and column."""

import __future__

import ast
import warnings
from collections.abc import Collection, Mapping
from types import CodeType
from typing import Any

from sandbox_worker.python.facades import Facade
from sandbox_worker.python.loop_closures import LoopClosures
from sandbox_worker.python.policy import Policy, Refused
from sandbox_worker.python.positions import FILENAME, SCRIPT
from sandbox_worker.python.scopes import bound_names, declared_outer, own_nodes

_NO_FILES = "A script has no files: have an agent read or write them, or use shell()."
_NO_CODE = "A script cannot run text as code: write a function, or use json.loads() for data."
_NO_ADDRESSES = "Its value differs from run to run: use the value itself, or its index, as a key."
_NO_NAMESPACES = "Keep such values in a dict."
_MISSING_BUILTINS = {
    "open": _NO_FILES,
    "input": "Write `await ask(question)`.",
    **dict.fromkeys(("eval", "exec", "compile"), _NO_CODE),
    **dict.fromkeys(("id", "hash"), _NO_ADDRESSES),
    **dict.fromkeys(("globals", "locals", "dir"), _NO_NAMESPACES),
    **dict.fromkeys(("exit", "quit"), "Write `return` to finish, or `raise` to fail."),
}


def compile_script(body: str, modules: Mapping[str, Facade], given: Collection[str]) -> CodeType:
    """Code that defines the function. Its parameters are those of the `given` names that the script rebinds.

    Raises Refused or SyntaxError.
    """
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(body, FILENAME)
        _refuse_missing_builtins(tree)
        _AwaitInPlaceOfRun(tree).rewrite()
        statements = Policy(modules).node_contents_visit(tree).body
        for node in own_nodes(statements):
            if isinstance(node, ast.Yield | ast.YieldFrom):
                raise Refused(node, "`yield` is outside a function. Collect the values and `return` them.")
        shared = _share_globals(statements)

        # As parameters, `args = args or {}` reads the given value first, and each shared name has a home.
        parameters = ", ".join(
            f"{name}=None" for name in sorted(bound_names(statements) & set(given) | shared & set(given))
        )
        homes = "".join(f"\n    {name}: object" for name in sorted(shared - set(given)))
        module = ast.parse(f"async def {SCRIPT}({parameters}):\n    pass{homes}")
        function: Any = module.body[0]
        for node in ast.walk(function):
            ast.copy_location(node, ast.Pass(lineno=1, col_offset=0, end_lineno=1, end_col_offset=0))
        function.body += statements
        LoopClosures(statements).generic_visit(function)
        flags = __future__.annotations.compiler_flag
        code: CodeType = compile(
            ast.fix_missing_locations(module), FILENAME, "exec", flags, dont_inherit=True
        )
        return code


def _refuse_missing_builtins(tree: ast.Module) -> None:
    own: set[str] = set()
    calls = []
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name="__hash__"):
                own.add("hash")
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name) | ast.alias(asname=str(name)):
                own.add(name)
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.alias(name=name):
                own.add(name)
            case ast.Call(func=ast.Name(id=name)) if name in _MISSING_BUILTINS:
                calls.append((name, node))
    for name, call in calls:
        if name not in own:
            raise Refused(call, f"{name}() is not available. {_MISSING_BUILTINS[name]}")


def _share_globals(statements: list[ast.stmt], hidden: frozenset[str] | None = None) -> set[str]:
    """Turns `global` into `nonlocal`, as the script's top level is a function. Gives the names."""
    shared: set[str] = set()
    for node in own_nodes(statements):
        if isinstance(node, ast.Global):
            if hidden and (clash := hidden.intersection(node.names)):
                raise Refused(
                    node, f"an enclosing function has its own `{min(clash)}`. Rename one of the two."
                )
            shared.update(node.names)
            # At the top level it changes nothing.
            replaced: Any = node
            replaced.__class__ = ast.Pass if hidden is None else ast.Nonlocal
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            shared |= _share_globals_within(node, hidden or frozenset())
    return shared


def _share_globals_within(
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, hidden: frozenset[str]
) -> set[str]:
    if not isinstance(node, ast.ClassDef):
        parameters = {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}
        hidden |= (bound_names(node.body) | parameters) - declared_outer(own_nodes(node.body))
    return _share_globals(node.body, hidden)


class _AwaitInPlaceOfRun(ast.NodeTransformer):
    """`asyncio.run(main())` becomes `await main()`. As the last statement, it gives the script's result."""

    def __init__(self, tree: ast.Module) -> None:
        self._tree = tree
        self._spellings: set[str] = set()
        self._can_await = True
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                self._spellings |= {f"{a.asname or a.name}.run" for a in node.names if a.name == "asyncio"}
            elif isinstance(node, ast.ImportFrom) and node.module == "asyncio":
                self._spellings |= {a.asname or "run" for a in node.names if a.name in ("run", "*")}

    def rewrite(self) -> None:
        if not self._spellings:
            return
        block = self._tree.body
        while isinstance(block[-1], ast.If):
            block = block[-1].body
        if isinstance(last := block[-1], ast.Expr) and self._is_run(last.value):
            block[-1] = ast.copy_location(ast.Return(last.value), last)
        self.visit(self._tree)

    def _is_run(self, node: ast.AST) -> bool:
        match node:
            case ast.Call(func=ast.Name(id=name), args=[_]):
                return name in self._spellings
            case ast.Call(func=ast.Attribute(value=ast.Name(id=module), attr=name), args=[_]):
                return f"{module}.{name}" in self._spellings
        return False

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if not self._is_run(node):
            return node
        if not self._can_await:
            raise Refused(
                node, "asyncio.run() cannot be used in a plain function. Make it `async def` and use `await`."
            )
        return ast.copy_location(ast.Await(node.args[0]), node)

    def visit_FunctionDef(self, node: ast.AST) -> ast.AST:
        outer, self._can_await = self._can_await, isinstance(node, ast.AsyncFunctionDef)
        self.generic_visit(node)
        self._can_await = outer
        return node

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef
