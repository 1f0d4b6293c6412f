"""Whether a JavaScript script expects `agent()` to give `{ok, output, structured, ref, error}`."""

import re
from typing import TYPE_CHECKING

from mcp_workflows.domain.script import Dialect
from mcp_workflows.scripts.javascript_tree import JavaScriptTree, field_of, inside_function, text

if TYPE_CHECKING:
    from tree_sitter import Node

_ENVELOPE_OPTIONS = ("agent_type", "acceptance")


def detect_dialect(tree: JavaScriptTree) -> Dialect:
    def unexplained(name: str) -> bool:
        uses = list(tree.tokens(name))
        return any(map(_reads, uses)) and not any(_explains(use, uses) for use in uses)

    passes_envelope_option = any(option in tree.source for option in _ENVELOPE_OPTIONS) and any(
        use.key in _ENVELOPE_OPTIONS for call in tree.options("agent") for use in call
    )
    # The result of `check()` has these two keys as well.
    is_checking = not tree.binds("check") and any(
        field_of(name, "call_expression", "function") for name in tree.names("check")
    )
    reads_envelope = not is_checking and unexplained("ok") and unexplained("output")
    if passes_envelope_option or unexplained("structured") or reads_envelope:
        return "envelope"
    return "value"


def _reads(use: "Node") -> bool:
    if member := field_of(use, "member_expression", "property"):
        written = field_of(member, "assignment_expression", "left")
        return not written and text(member.child_by_field_name("object")) != "args"
    return use.type == "shorthand_property_identifier_pattern" or bool(field_of(use, "pair_pattern", "key"))


def _explains(use: "Node", uses: "list[Node]") -> bool:
    """Whether the script makes, or asks an agent for, something with this name."""
    if member := field_of(use, "member_expression", "property"):
        return bool(field_of(member, "assignment_expression", "left"))
    if use.type == "shorthand_property_identifier":
        passed_on = any(other.type == "shorthand_property_identifier_pattern" for other in uses)
        return not passed_on and not _is_final_result(use)
    written = use.parent if use.type == "string_fragment" and use.parent else use
    if pair := field_of(written, "pair", "key"):
        passed_on = bool(re.search(rf"\.{text(use)}\b", text(pair.child_by_field_name("value"))))
        return not passed_on and not _is_final_result(pair)
    listing = field_of(written.parent, "pair", "value") if written is not use and written.parent else None
    return listing is not None and text(listing.child_by_field_name("key")).strip("'\"") == "required"


def _is_final_result(member: "Node") -> bool:
    """A member of the object that the script returns, which the script cannot be reading."""
    node = member.parent.parent if member.parent else None
    return node is not None and node.type == "return_statement" and not inside_function(node)
