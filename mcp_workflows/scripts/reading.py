"""Source text to a `Script`, without running any of it.

A BOM and the kind of line end make no difference. Syntax is left to the sandbox's engine: a script
that does not parse is still read, so that the engine can say what is wrong with it.
"""

import re
from dataclasses import replace
from pathlib import Path

from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.limits import KIB, MAX_SCRIPT_BYTES
from mcp_workflows.domain.script import Meta, Script
from mcp_workflows.scripts.dialect import detect_dialect
from mcp_workflows.scripts.errors import explain, explain_fault
from mcp_workflows.scripts.javascript_tree import JavaScriptTree
from mcp_workflows.scripts.language import choose_language, parse
from mcp_workflows.scripts.meta import read_meta
from mcp_workflows.scripts.module_syntax import function_body
from mcp_workflows.scripts.python_tree import PythonTree
from mcp_workflows.scripts.syntax import SyntaxFault, position

_PACKAGE = Path(__file__).resolve().parents[1]
_IN_WHEEL = _PACKAGE / "saved-workflows"
BUILT_IN = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parent / "saved-workflows"

_LINE_END = re.compile(r"\r\n?")
# The most that a script within the limit can take up on disk: a BOM, and CRLF for each LF.
_MAX_FILE_BYTES = 2 * MAX_SCRIPT_BYTES + 3


def read_script(source: str, language: str | None = None, path: Path | None = None) -> Script:
    """Raises `Refusal`."""
    source = _LINE_END.sub("\n", source.removeprefix("\ufeff"))
    if not source.strip():
        raise Refusal(
            f"{path or 'The script'} is empty. The shortest workflow is: return await agent('Hello')"
        )
    try:
        size = len(source.encode())
    except UnicodeEncodeError as error:
        message = "The script is not valid Unicode: it holds half of a surrogate pair. Remove it."
        line, column = position(source, error.start)
        raise Refusal(
            explain(Script(source, source, "javascript", path=path), message, line, column), line
        ) from None
    if size > MAX_SCRIPT_BYTES:
        raise _too_large(path)

    script = Script(source, source, choose_language(source, language, path), path=path)
    tree = parse(source, script.language)
    try:
        meta = _meta(tree, path)
        if isinstance(tree, PythonTree):
            return replace(script, meta=meta, dialect=meta.dialect or "value")
        return replace(
            script, meta=meta, dialect=meta.dialect or detect_dialect(tree), body=function_body(tree)
        )
    except SyntaxFault as fault:
        raise Refusal(explain_fault(script, fault), position(source, fault.offset)[0]) from None


def load_script(path: Path, language: str | None = None) -> Script:
    """Raises `Refusal`."""
    try:
        if not path.is_file():
            problem = "is not a file" if path.exists() else "does not exist"
            raise Refusal(f"The script {path} {problem}. Give the path of a .js or .py file.")
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise _too_large(path)
        source = path.read_text(encoding="utf-8")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Refusal(f"{path} is not UTF-8 text (line {line}). Save it as UTF-8.") from None
    except OSError as error:
        raise Refusal(f"Cannot read the script {path}: {error.strerror}.") from None
    return read_script(source, language, path)


def _meta(tree: JavaScriptTree | PythonTree, path: Path | None) -> Meta:
    try:
        literal = tree.meta()
        return read_meta(literal, is_built_in=bool(path and path.parent == BUILT_IN)) if literal else Meta()
    except SyntaxFault:
        # A missing quote or bracket makes a good meta look bad.
        if tree.syntax_fault():
            return Meta()
        raise


def _too_large(path: Path | None) -> Refusal:
    return Refusal(
        f"{path or 'The script'} is over the script size limit of {MAX_SCRIPT_BYTES // KIB} KiB. "
        "Pass data in args, or let the agents read it from files."
    )
