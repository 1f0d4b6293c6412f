"""JavaScript as tree-sitter sees it. It parses broken source too, and the engine has the last word."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from mcp_workflows.domain.text import one_line
from mcp_workflows.scripts.syntax import (
    MAX_LITERAL_DEPTH,
    META_KEYS,
    MetaLiteral,
    OptionUse,
    SyntaxFault,
    not_a_literal,
)

if TYPE_CHECKING:
    from tree_sitter import Node

_CONSTANTS = {"true": True, "false": False, "null": None, "undefined": None}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "v": "\v", "0": "\0"}
_LINE_CONTINUATIONS = "\n\u2028\u2029"
_ESCAPE = re.compile(
    r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|u\{0*([0-9a-fA-F]{1,5}|10[0-9a-fA-F]{4})\}|(.))", re.S
)
_LINE_END = re.compile(rb"[ \t]*\n")
_TEXT = {"string", "string_fragment", "template_string", "comment", "regex_pattern"}

_OTHER_BINDINGS = (
    ("arrow_function", "parameter"),
    ("assignment_expression", "left"),
    ("assignment_pattern", "left"),
    ("augmented_assignment_expression", "left"),
    ("catch_clause", "parameter"),
    ("class_declaration", "name"),
    ("for_in_statement", "left"),
    ("function_expression", "name"),
    ("generator_function_declaration", "name"),
    ("pair_pattern", "value"),
)


def text(node: "Node | None") -> str:
    return (node.text or b"").decode() if node else ""


def parts(node: "Node | None") -> "list[Node]":
    """The named children, except comments."""
    return [child for child in node.named_children if child.type != "comment"] if node else []


def field_of(node: "Node", kind: str, field: str) -> "Node | None":
    """The node's parent, if that is of this kind and holds the node in this field."""
    parent = node.parent
    return parent if parent and parent.type == kind and parent.child_by_field_name(field) == node else None


def inside_function(node: "Node") -> bool:
    while parent := node.parent:
        if "function" in parent.type or parent.type == "method_definition":
            return True
        node = parent
    return False


def _declared(node: "Node") -> bool:
    return bool(
        node.type == "shorthand_property_identifier_pattern"
        or (node.parent is not None and node.parent.type == "formal_parameters")
        or field_of(node, "variable_declarator", "name")
        or field_of(node, "function_declaration", "name")
    )


def is_binding(node: "Node") -> bool:
    """Whether this token gives its name a value."""
    return (
        _declared(node)
        or (node.parent is not None and node.parent.type in ("array_pattern", "rest_pattern"))
        or any(field_of(node, kind, field) for kind, field in _OTHER_BINDINGS)
    )


def key_of(member: "Node") -> str | None:
    """The key of an object's member, unless it is computed or the member is a spread."""
    if member.type == "shorthand_property_identifier":
        return text(member)
    key = member.child_by_field_name("key")
    if key is None or key.type == "computed_property_name":
        return None
    return _unescaped(text(key)[1:-1]) if key.type == "string" else text(key)


def _unescaped(raw: str) -> str:
    def character(match: re.Match[str]) -> str:
        if digits := match[1] or match[2] or match[3]:
            return chr(int(digits, 16))
        return "" if match[4] in _LINE_CONTINUATIONS else _ESCAPES.get(match[4], match[4])

    # The round trip joins the two escaped halves of an emoji.
    return _ESCAPE.sub(character, raw).encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


class JavaScriptTree:
    def __init__(self, source: str) -> None:
        import tree_sitter_javascript
        from tree_sitter import Language, Parser

        self.source = source
        self._data = source.encode()
        self.root = Parser(Language(tree_sitter_javascript.language())).parse(self._data).root_node

    def offset(self, node: "Node") -> int:
        return len(self._data[: node.start_byte].decode())

    def span(self, node: "Node") -> tuple[int, int]:
        start = self.offset(node)
        return start, start + len(text(node))

    def syntax_fault(self) -> SyntaxFault | None:
        pending = [self.root] if self.root.has_error else []
        while pending:
            node = pending.pop()
            if broken := [child for child in node.children if child.has_error]:
                pending += reversed(broken)
            elif not self._is_inserted_semicolon(node):
                return SyntaxFault("SyntaxError: this is not valid JavaScript.", self.offset(node))
        return None

    def _is_inserted_semicolon(self, node: "Node") -> bool:
        """The grammar misses some of those that the language inserts at a line's end."""
        in_sound_code = (
            node.type == ";" and node.parent is not None and node.parent.type == "export_statement"
        )
        return in_sound_code and bool(_LINE_END.match(self._data, node.end_byte))

    def is_text(self, offset: int) -> bool:
        """Whether the offset lies in a string or a comment."""
        start = len(self.source[:offset].encode())
        node = self.root.descendant_for_byte_range(start, start + 1)
        return node is not None and node.type in _TEXT

    def tokens(self, pattern: str) -> "Iterator[Node]":
        """The tokens that match as a whole. Searching the text is far quicker than walking the tree."""
        for match in re.finditer(rf"\b(?:{pattern})\b".encode(), self._data):
            node = self.root.descendant_for_byte_range(*match.span())
            if node and node.byte_range == match.span():
                yield node

    def names(self, pattern: str) -> "Iterator[Node]":
        return (node for node in self.tokens(pattern) if node.type == "identifier")

    def declares(self, name: str, *, at_top: bool = False) -> bool:
        return any(_declared(node) for node in self.tokens(name) if not (at_top and inside_function(node)))

    def binds(self, name: str) -> bool:
        """Whether the script gives the name a meaning of its own anywhere, in any way."""
        assigned = re.search(rf"\bglobalThis\.{name}\s*=(?!=)", self.source)
        return bool(assigned) or any(map(is_binding, self.tokens(name)))

    def options(self, function: str) -> Iterator[list[OptionUse]]:
        """For each call of `function`, the options that can be seen without running it."""
        for name in self.names(function):
            if call := field_of(name, "call_expression", "function"):
                for given in parts(call.child_by_field_name("arguments"))[1:2]:
                    yield list(self._members(given, set()))

    def _members(self, node: "Node", followed: set[str]) -> Iterator[OptionUse]:
        if node.type == "identifier" and text(node) not in followed and len(followed) < MAX_LITERAL_DEPTH:
            followed.add(text(node))
            named = (
                field_of(name, "variable_declarator", "name") for name in self.names(re.escape(text(node)))
            )
            values = [declarator.child_by_field_name("value") for declarator in named if declarator]
            # With two variables of one name, which is meant depends on scopes.
            if len(values) == 1 and values[0]:
                yield from self._members(values[0], followed)
        elif node.type == "object":
            for member in parts(node):
                if member.type == "spread_element":
                    for spread in parts(member):
                        if spread.type == "identifier":
                            yield from self._members(spread, followed)
                elif key := key_of(member):
                    try:
                        value = self._literal(member.child_by_field_name("value") or member)
                    except SyntaxFault:
                        value = None
                    yield OptionUse(key, value, self.offset(member))

    def meta(self) -> MetaLiteral | None:
        """Raises `SyntaxFault` if it is not a pure literal."""
        for name in self.names("meta"):
            declarator = field_of(name, "variable_declarator", "name")
            value = declarator.child_by_field_name("value") if declarator else None
            if declarator and value and not value.has_error and self._is_meta(declarator, value):
                literal = self._literal(value)
                if value.type != "object":
                    raise SyntaxFault(
                        "meta must be an object, such as { name: 'audit' }.", self.offset(value)
                    )
                spans = {key_of(pair) or "": self.span(parts(pair)[-1]) for pair in parts(value)}
                return MetaLiteral(literal, self.offset(value), spans)
        return None

    def _is_meta(self, declarator: "Node", value: "Node") -> bool:
        """False for an ordinary variable that happens to have the name."""
        declaration = declarator.parent
        holder = declaration.parent if declaration else None
        if holder is None or holder.type not in ("program", "export_statement", "ERROR"):
            return False
        if holder.type == "export_statement":
            return True
        return value.type == "object" and not META_KEYS.isdisjoint(map(key_of, parts(value)))

    def _literal(self, node: "Node", depth: int = 0) -> Any:
        if depth > MAX_LITERAL_DEPTH:
            raise SyntaxFault(
                f"meta is nested more than {MAX_LITERAL_DEPTH} deep. Flatten it.", self.offset(node)
            )
        inner = parts(node)
        match node.type:
            case kind if kind in _CONSTANTS:
                return _CONSTANTS[kind]
            case "string" | "template_string":
                inserted = [part for part in inner if part.type == "template_substitution"]
                return self._literal(inserted[0]) if inserted else _unescaped(text(node)[1:-1])
            case "number" if (number := _number(text(node))) is not None:
                return number
            case "unary_expression" if text(node)[0] in "+-" and inner[0].type == "number":
                return self._literal(inner[0]) * (-1 if text(node)[0] == "-" else 1)
            case "parenthesized_expression" if len(inner) == 1:
                return self._literal(inner[0], depth + 1)
            case "binary_expression" if text(node.child_by_field_name("operator")) == "+":
                # A long description is often written in pieces.
                pieces = [self._literal(part, depth + 1) for part in inner]
                if all(isinstance(piece, str) for piece in pieces):
                    return "".join(pieces)
            case "array":
                return [self._literal(part, depth + 1) for part in inner]
            case "object":
                return dict(self._pair(member, depth + 1) for member in inner)
        raise not_a_literal(f"`{one_line(text(node), 40)}`", self.offset(node))

    def _pair(self, member: "Node", depth: int) -> tuple[str, Any]:
        key, value = key_of(member), member.child_by_field_name("value")
        if key is None or value is None:
            raise not_a_literal(f"`{one_line(text(member), 40)}`", self.offset(member))
        return key, self._literal(value, depth)


def _number(written: str) -> float | None:
    """None for one that JSON cannot carry."""
    for convert in (lambda digits: int(digits, 0), float):
        try:
            number: float = convert(written)
            return number if math.isfinite(number) else None
        except (ValueError, OverflowError):
            continue
    return None


# Reading, listing and checking look at the same source in turn.
parse_javascript = lru_cache(maxsize=4)(JavaScriptTree)
