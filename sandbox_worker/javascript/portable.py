"""Does the work of `hooks.py` with nothing but the binding's public interface.

JavaScript has no way to see the promises of async functions, so the source is rewritten to hand each one
to `rejections.js`. Text is only added, and no line is, so an error keeps its place.
"""

import math
import sys
import time
from collections.abc import Iterator
from typing import Any

import _quickjs
import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

_PARSER = Parser(Language(tree_sitter_javascript.language()))
_FUNCTIONS = ("arrow_function", "function_declaration", "function_expression", "method_definition")
_LOOPS = ("for_statement", "for_in_statement", "while_statement", "do_statement")
_CONTINUATIONS = ("subscript_expression", "call_expression", "binary_expression")
_FUNCTION_OWNERS = (*_FUNCTIONS, "generator_function", "generator_function_declaration")
# As C's clock() counts. The engine's limit lies a little later, so that we never think it is early.
_engine_clock = time.monotonic if sys.platform == "win32" else time.process_time
_CLOCK_SLACK = 0.05


class PortableHooks:
    """Watches one script where the engine's own hooks are out of reach."""

    def __init__(self, context: Any, rejections_source: str) -> None:
        self._context = context
        # By line, in the source that was rewritten last: the column and size of each addition, in bytes.
        self._added: dict[int, list[tuple[int, int]]] = {}
        self._deadline = math.inf
        context.eval(rejections_source)
        self._peak_before = _peak_bytes()

    def watched(self, source: str) -> str:
        """The source of a function body, with every promise that it makes passed to `$promises`."""
        text = bytearray(source.encode(errors="surrogatepass"))
        additions = sorted(_additions(bytes(text), blank=text), key=lambda addition: addition[0])
        self._added = {}
        pieces: list[bytes | bytearray] = []
        done, line, line_start = 0, 1, 0
        for offset, added in additions:
            pieces += [text[done:offset], added]
            line += text.count(b"\n", done, offset)
            line_start = text.rfind(b"\n", done, offset) + 1 or line_start
            self._added.setdefault(line, []).append((offset - line_start, len(added)))
            done = offset
        return b"".join([*pieces, text[done:]]).decode(errors="surrogatepass")

    def original_column(self, line: int, column: int) -> int:
        """Both count bytes from 0."""
        for start, size in self._added.get(line, ()):
            if column > start:
                column = max(column - size, start)
        return column

    def install(self, rejection_listener: Any, line_finder: Any) -> None:
        self._context.eval("$promises.reportTo")(rejection_listener)
        self._line_finder = line_finder

    def begin_step(self, seconds: float) -> None:
        """Has the engine throw "interrupted", which no script can catch, after this long.

        The binding refuses every call into Python while it has a time limit. But a limit that is lifted
        in the midst of an evaluation stays with the engine, and dropping a callable lets us do that.
        """
        self._deadline = _engine_clock() + seconds
        self._context.add_callable("$limit", _LiftsTimeLimit(self._context))
        self._context.set_time_limit(seconds + _CLOCK_SLACK)
        self._context.eval("delete $limit")

    def is_out_of_time(self) -> bool:
        return _engine_clock() > self._deadline

    def running_line(self) -> int | None:
        try:
            line = self._line_finder()
        except _quickjs.JSException:
            return None
        return line if isinstance(line, int) else self._context.eval("$promises.lastLoop()") or None

    def came_near(self, memory_bytes: int) -> bool:
        """An error frees the heap on its way up, so the process's peak counts too."""
        used = max(self._context.memory()["malloc_size"], _peak_bytes() - self._peak_before)
        return bool(used > 0.9 * memory_bytes)


class _LiftsTimeLimit:
    def __init__(self, context: Any) -> None:
        self._context = context

    def __call__(self) -> None:
        pass

    def __del__(self) -> None:
        self._context.set_time_limit(-1)


def _peak_bytes() -> int:
    if sys.platform == "win32":
        from sandbox_worker.confinement.windows import peak_memory_bytes

        return peak_memory_bytes()
    return 0


def _additions(source: bytes, blank: bytearray) -> Iterator[tuple[int, bytes]]:
    """Offsets and what goes there, in the order of nesting. Blanks each `async` that moves inwards."""
    pending: list[Node | tuple[int, bytes]] = [_PARSER.parse(source).root_node]
    while pending:
        node = pending.pop()
        if isinstance(node, tuple):
            yield node
            continue
        if node.type in _LOOPS and b"await" in (node.text or b""):
            # Such a loop may run out of time between two jobs, where the engine knows no line.
            body = _field(node, "body")
            yield body.start_byte, b"{$promises.noteLoop(%d);" % (node.start_point.row + 1)
            pending.append((_last_token(body).end_byte, b"}"))
        keyword = next((child for child in node.children if child.type == "async"), None)
        if node.type == "new_expression" and _field(node, "constructor").text == b"Promise":
            yield node.start_byte, b"$promises.watch("
            pending.append((_last_token(node).end_byte, b")"))
        elif node.type not in _FUNCTIONS or not keyword or any(part.type == "*" for part in node.children):
            pass
        elif node.type == "arrow_function":
            yield node.start_byte, b"(...$parts)=>$promises.call($parts,"
            pending.append((_last_token(node).end_byte, b");" if _ends_statement(node) else b")"))
        elif node.type == "function_declaration" and (block := _inner_block(node)):
            # Without `async` it would be hoisted out of its block.
            name = _field(node, "name").text
            yield block.start_byte + 1, b"%s=$promises.wrap(%s);" % (name, name)
        else:
            # An arrow function shares `this`, `arguments` and `super` with the function around it.
            blank[keyword.start_byte : keyword.end_byte] = b"     "
            parameters = _field(node, "parameters")
            yield parameters.start_byte, b"(...$parts){return $promises.call($parts,async"
            yield parameters.end_byte, b"=>"
            pending.append((_last_token(node).end_byte, b")}"))
        pending += reversed(node.named_children)


def _last_token(node: Node) -> Node:
    """A node without a semicolon takes in the comment that follows it."""
    while tokens := [child for child in node.children if child.type != "comment"]:
        node = tokens[-1]
    return node


def _ends_statement(arrow: Node) -> bool:
    """Nothing can go on from an arrow's block, but the parser takes a next line such as `[a, b]` to do so."""
    parent = arrow.parent
    return bool(parent and parent.type in _CONTINUATIONS and parent.start_byte == arrow.start_byte)


def _field(node: Node, name: str) -> Node:
    return node.child_by_field_name(name) or node


def _inner_block(declaration: Node) -> Node | None:
    block = declaration.parent
    is_inner = (
        block
        and block.type == "statement_block"
        and block.parent
        and block.parent.type not in _FUNCTION_OWNERS
    )
    return block if is_inner else None
