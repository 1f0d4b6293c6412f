"""A check's command as the shell gets it: a failure anywhere in a pipe counts, and results can be read."""

import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from mcp_workflows.workspace.commands.shells import shell_name

if TYPE_CHECKING:
    from tree_sitter import Node

# `pipefail` alone would fail `seq 100000 | head`, and pass `! cat big | grep -q bad`. So when a reader closes
# its pipe, the relay reads on, and the writer ends with its true code. Only an endless writer is cut off,
# which is no failure.
_PIPES = (
    "set -o pipefail; "
    '_relay() { cat 2>/dev/null || [ "$(head -c 2000000 | wc -c)" -lt 2000000 ] || return 141; }; '
    "_cut_off() { [ $? != 141 ] || exit 0; }; "
)
_WORTH_PARSING = re.compile(r"\||PYTHONPATH=|NODE_OPTIONS=|GOFLAGS=|cargo")
# A command that sets one of these would drop what we put there. Each comes with its separator.
_KEPT_VARIABLES = {b"PYTHONPATH": os.pathsep.encode(), b"NODE_OPTIONS": b" ", b"GOFLAGS": b" "}
_WRAPPERS = ("redirected_statement", "list", "negated_command", "pipeline")

# The first byte, the end, and the bytes that replace that range.
Edit = tuple[int, int, bytes]


def shell_text(command: str) -> str:
    """What we put in the variable NAME must also be in WORKFLOW_OWN_NAME."""
    if shell_name() == "cmd.exe":
        return command
    # Cargo's results make sense only with both streams in their order.
    start = "exec 2>&1; "
    if shell_name() == "sh" or not _WORTH_PARSING.search(command):
        return start + command
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    source = command.encode(errors="replace")
    root = Parser(Language(tree_sitter_bash.language())).parse(source).root_node
    for begin, end, text in [] if root.has_error else sorted(_edits(root), reverse=True):
        source = source[:begin] + text + source[end:]
    return start + _PIPES + source.decode()


def _edits(root: "Node") -> Iterator[Edit]:
    pending = [root]
    while pending:
        node = pending.pop()
        pending += node.children
        if node.type == "pipeline":
            yield from _relays(node)
        elif node.type == "variable_assignment":
            yield from _kept_variable(node)
        elif node.type == "command":
            words = [child for child in node.children if child.type != "variable_assignment"]
            for word in words if words and words[0].text == b"env" else ():
                yield from _kept_variable(word)
            yield from _all_of_cargos_tests(words)


def _relays(pipeline: "Node") -> Iterator[Edit]:
    for bar in pipeline.children:
        if bar.type in ("|", "|&") and (writer := bar.prev_sibling):
            # The grammar takes all of `a && ! b 2>&1` for the writer.
            while writer.type in _WRAPPERS:
                writer = writer.named_children[0 if writer.type == "redirected_statement" else -1]
            yield writer.start_byte, writer.start_byte, b" ( trap _cut_off EXIT; "
            yield bar.start_byte, bar.end_byte, bar.type.encode() + b" _relay ) |"


def _kept_variable(assignment: "Node") -> Iterator[Edit]:
    name, equals, _ = (assignment.text or b"").partition(b"=")
    if equals and name in _KEPT_VARIABLES:
        at = assignment.start_byte + len(name) + 1
        yield at, at, b'"$WORKFLOW_OWN_' + name + _KEPT_VARIABLES[name] + b'"'


def _all_of_cargos_tests(words: "list[Node]") -> Iterator[Edit]:
    """No variable makes Cargo go on after a failing target, or name the tests that pass."""
    texts = [word.text for word in words]
    if texts[:2] == [b"cargo", b"test"]:
        if b"--no-fail-fast" not in texts:
            yield words[1].end_byte, words[1].end_byte, b" --no-fail-fast"
        yield from (
            (word.start_byte, word.end_byte, b"") for word in words if word.text in (b"-q", b"--quiet")
        )
