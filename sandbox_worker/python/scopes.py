"""Questions about names in a syntax tree."""

import ast
from collections.abc import Iterable, Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """All that belongs to the scope that holds `nodes`: not the insides of its functions and classes."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, Function | ast.ClassDef):
            pending += ast.iter_child_nodes(node)


def name_bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.ExceptHandler):
        return node.name
    if isinstance(node, ast.MatchAs | ast.MatchStar):
        return node.name
    return node.rest if isinstance(node, ast.MatchMapping) else None


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    return {name for node in own_nodes(nodes) if (name := name_bound_by(node))}


def declared_outer(nodes: Iterable[ast.AST]) -> set[str]:
    return {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}


def helper(name: str, at: ast.AST, *arguments: ast.expr) -> ast.Call:
    """A call of one of the runtime's helpers. No script can spell its name, so none can replace it."""
    call = ast.Call(ast.Name(f"<{name}>", ast.Load()), list(arguments), [])
    ast.copy_location(call.func, at)
    return ast.copy_location(call, at)
