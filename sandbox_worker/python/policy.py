"""Which Python a script may use. RestrictedPython refuses any kind of node that no policy names.

Its stock policy is made for untrusted templates, and refuses much of everyday Python. This one guards only
what leads out of the script: attributes, imports and special names.
"""

import ast
from collections.abc import Mapping
from typing import Any, NoReturn

from RestrictedPython.transformer import RestrictingNodeTransformer

from sandbox_worker.python import guards
from sandbox_worker.python.facades import Facade, not_importable
from sandbox_worker.python.scopes import helper

_UNCHANGED = (
    "Assign AsyncFor AsyncWith AugAssign Await Call For Match MatchOr MatchSequence MatchSingleton Subscript "
    "With comprehension match_case"
)
_SET_OPERATORS = (ast.Sub, ast.BitOr, ast.BitAnd, ast.BitXor)


class Refused(Exception):
    def __init__(self, node: ast.AST, message: str) -> None:
        super().__init__(message)
        self.line: int | None = getattr(node, "lineno", None)
        self.byte_offset: int = getattr(node, "col_offset", 0)


class Policy(RestrictingNodeTransformer):
    def __init__(self, modules: Mapping[str, Facade]) -> None:
        super().__init__()
        self._modules = modules
        # The classes and functions around the node at hand, outermost first.
        self._around: list[ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef] = []

    def error(self, node: ast.AST, info: str) -> NoReturn:
        raise Refused(node, info)

    def check_name(self, node: ast.AST, name: str | None, allow_magic_methods: bool = False) -> None:
        in_class = bool(self._around) and isinstance(self._around[-1], ast.ClassDef)
        if name and guards.is_special(name) and not (in_class and name in guards.DEFINABLE):
            self.error(node, f"`{name}` is not available to a script. Use a name without double underscores.")

    def visit_Name(self, node: ast.Name) -> Any:
        if isinstance(node.ctx, ast.Load):
            if node.id == "__name__":
                return ast.copy_location(ast.Constant("__main__"), node)
            # A hash may be an address, so it serves only to make another.
            if node.id == "hash" and self._around and self._around[-1].name == "__hash__":
                return helper("hash", node).func
        self.check_name(node, node.id)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        name, reading = self._mangled(node.attr), isinstance(node.ctx, ast.Load)
        if guards.is_forbidden(name) or (guards.is_special(name) and not reading):
            self.error(node, f"`.{name}` is not available to a script. Use the object's public attributes.")
        node = self.node_contents_visit(node)
        if not reading:
            node.value = helper("writable", node.value, node.value)
        elif name in ("ok", "output"):
            node.value = helper("envelope", node.value, node.value, ast.Constant(name))
        elif guards.needs_check(name):
            return helper("read", node, node.value, ast.Constant(name))
        return node

    def _mangled(self, name: str) -> str:
        classes = [node.name.lstrip("_") for node in self._around if isinstance(node, ast.ClassDef)]
        private = classes and name.startswith("__") and not name.endswith("__")
        return f"_{classes[-1]}{name}" if private else name

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> Any:
        self.check_function_argument_names(node)
        node.returns = None
        return self._visit_definition(node)

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        if any(keyword.arg in ("metaclass", None) for keyword in node.keywords):
            self.error(node, "a class cannot choose its metaclass. Inherit from a plain class, or abc.ABC.")
        return self._visit_definition(node)

    def _visit_definition(self, node: ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef) -> Any:
        self.check_name(node, node.name)
        self._around.append(node)
        self.node_contents_visit(node)
        self._around.pop()
        return node

    def visit_arg(self, node: ast.arg) -> Any:
        node.annotation = None
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        """Annotations are compiled to text and never run, so they are left as written."""
        node.target = self.visit(node.target)
        node.value = node.value and self.visit(node.value)
        return node

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> Any:
        for name in node.names:
            self.check_name(node, name)
        return node

    visit_Nonlocal = visit_Global

    def visit_TryStar(self, node: ast.AST) -> Any:
        self.error(node, "`except*` is not available to a script. Write a plain `except`.")

    def visit_MatchAs(self, node: ast.MatchAs | ast.MatchStar) -> Any:
        self.check_name(node, node.name)
        return self.node_contents_visit(node)

    visit_MatchStar = visit_MatchAs

    def visit_MatchValue(self, node: ast.MatchValue) -> Any:
        self._check_pattern(node, node.value)
        return node

    def visit_MatchMapping(self, node: ast.MatchMapping) -> Any:
        self.check_name(node, node.rest)
        self._check_pattern(node, *node.keys)
        node.patterns = [self.visit(pattern) for pattern in node.patterns]
        return node

    def visit_MatchClass(self, node: ast.MatchClass) -> Any:
        self._check_pattern(node, *(ast.Attribute(node.cls, name) for name in node.kwd_attrs), node.cls)
        node.patterns = [self.visit(pattern) for pattern in node.patterns]
        node.kwd_patterns = [self.visit(pattern) for pattern in node.kwd_patterns]
        return node

    def _check_pattern(self, pattern: ast.pattern, *parts: ast.expr) -> None:
        """A pattern reads attributes where no guard can be put."""
        for part in parts:
            while isinstance(part, ast.Attribute):
                if guards.is_forbidden(part.attr) or guards.needs_check(part.attr):
                    self.error(pattern, f"a pattern cannot read `{part.attr}`. Test it in an `if` guard.")
                part = part.value
            if isinstance(part, ast.Name):
                self.check_name(pattern, part.id)

    def visit_Set(self, node: ast.Set) -> Any:
        return helper("set", node, self.visit(ast.copy_location(ast.List(node.elts, ast.Load()), node)))

    def visit_SetComp(self, node: ast.SetComp) -> Any:
        return helper(
            "set", node, self.visit(ast.copy_location(ast.ListComp(node.elt, node.generators), node))
        )

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        node = self.node_contents_visit(node)
        if isinstance(node.op, _SET_OPERATORS) and not isinstance(node.right, ast.Constant):
            node.left = helper("operand", node.left, node.left)
            node.right = helper("operand", node.right, node.right)
        return node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Any:
        node = self.node_contents_visit(node)
        node.value = helper("shown", node.value, node.value)
        return node

    def visit_Import(self, node: ast.Import) -> Any:
        assignments = []
        for alias in node.names:
            self._module(node, alias.name)
            path = alias.name if alias.asname else alias.name.partition(".")[0]
            assignments.append(self._assign(node, alias.asname or path, path))
        return assignments

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        path = "." * node.level + (node.module or "")
        if path == "__future__":
            return ast.copy_location(ast.Pass(), node)
        offered = list(vars(self._module(node, path)))
        wanted = [(alias.name, alias.asname) for alias in node.names]
        assignments = []
        for name, rename in [(name, None) for name in offered] if wanted[0][0] == "*" else wanted:
            if name not in offered:
                self.error(node, f"`{path}.{name}` is not available. `{path}` offers: {', '.join(offered)}.")
            assignments.append(self._assign(node, rename or name, path, name))
        return assignments

    def _module(self, node: ast.stmt, path: str) -> Facade:
        if path not in self._modules:
            self.error(node, not_importable(path, self._modules))
        return self._modules[path]

    def _assign(self, node: ast.stmt, name: str, path: str, member: str | None = None) -> ast.Assign:
        self.check_name(node, name)
        value: ast.expr = helper("module", node, ast.Constant(path))
        if member:
            value = ast.Attribute(value, member, ast.Load())
        return ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value, lineno=node.lineno), node)


for _kind in _UNCHANGED.split():
    setattr(Policy, f"visit_{_kind}", Policy.node_contents_visit)
