"""The usual slips behind an error. A hint is given only where the source bears it out."""

import re
from collections.abc import Iterator

from mcp_workflows.domain.script import Script
from mcp_workflows.scripts.language import likelier_language, parse

NO_IMPORTS = (
    "A workflow cannot import modules or reach files, the network or processes itself. "
    "Let an agent do that work, or run a command with shell()."
)
_CALLS = r"(?:agent|parallel|pipeline|workflow|shell|ask)"
_BACKTICK = re.compile(r"(?<!\\)`")
_SYNTAX = r"SyntaxError|IndentationError"
_TYPESCRIPT = (
    r"\b(?:const|let|var)\s+[\w$]+\s*:\s*\w|^\s*(?:export\s+)?(?:interface|enum)\s+\w+"
    r"|^\s*(?:export\s+)?type\s+\w+\s*="
    r"|[\w)\]}]\s+(?:as|satisfies)\s+(?:const|any|string|number|unknown|[A-Z]\w*)\b|\b\w+<[\w\[\], |]+>\("
    r"|\((?:[\w$]+,\s*)*[\w$]+\??\s*:\s*[\w\[\]<>| ]+[,)=]|\)\s*:\s*[\w\[\]<>| ]+\s*(?:=>|\{)|[\w)\]]!\."
)
_NULL = "agent() gives {null} if the agent failed or was skipped, and so do parallel() and pipeline()."

# What the message says, what the line holds, and the hint. The first that fits is given.
_Rules = tuple[tuple[str, str, str], ...]
_JAVASCRIPT: _Rules = (
    (rf"{_SYNTAX}|import|module", r"^\s*import\b|\bimport\s*[(.]|^\s*export\b.*\bfrom\s*['\"]", NO_IMPORTS),
    (r"\b(?:require|process|fetch|fs|Deno|Bun|__dirname|Buffer)'? is not defined", "", NO_IMPORTS),
    (
        r"\b(?:module|exports)'? is not defined",
        "",
        "A workflow exports nothing: write its steps at the top level, and return the result.",
    ),
    (
        r"\bset(?:Timeout|Interval|Immediate)'? is not defined",
        "",
        "A workflow has no timers. Throttled calls are retried for you, and agent() takes timeoutMs.",
    ),
    (_SYNTAX, _TYPESCRIPT, "This looks like TypeScript. A workflow is plain JavaScript: remove the types."),
    (
        r"of (?:null|undefined)|not iterable|convert (?:null|undefined)|convert to object",
        r"\bargs\b",
        "If this comes from args: args is what the caller passed, and may be absent. "
        "Describe it in meta.args to have it checked before the run.",
    ),
    (r"of null", "", _NULL.format(null="null") + " Test for it, or use .filter(Boolean)."),
    (
        r"\b(?:None|True|False|len|range)'? is not defined",
        "",
        "That is Python. Set language to python if you meant it.",
    ),
)
_PYTHON: _Rules = (
    (r"name '(?:true|false|null|undefined)' is not defined", "", "Python spells these True, False and None."),
    (
        r"name '(?:label|phase|schema|model|tier|effort|type|properties)' is not defined",
        r"[{,]\s*\w+\s*:|^\s*\w+\s*:",
        'The keys of a dict need quotes. agent() also takes keywords: agent(prompt, label="x").',
    ),
    (r"name '(?:open|input|exec|eval|__import__)' is not defined", "", NO_IMPORTS),
    (
        r"'await' outside async function",
        r"\blambda\b",
        "A lambda cannot await. Leave the await out: parallel() and pipeline() await what it returns.",
    ),
    (r"'await' outside async function", "", "Declare the function around it with `async def`."),
    (r"'dict' object has no attribute", "", 'args and structured answers are dicts: write value["key"].'),
    (
        r"'NoneType' object",
        r"\bargs\b",
        "If this comes from args: args is None when the caller passed none. "
        "Describe it in meta.args to have it checked before the run.",
    ),
    (r"'NoneType' object", "", _NULL.format(null="None") + " Test for it first."),
    (
        r"string indices must be integers|'str' object has no attribute '(?:get|items|keys)'",
        "",
        "If this is an agent's answer: it is text unless the call has a schema.",
    ),
    (
        r"Invalid format specifier|f-string",
        r"\{",
        "In an f-string, write a literal brace twice: {{ and }}.",
    ),
)


def hint(script: Script, message: str, line: int | None) -> str | None:
    lines = script.source.split("\n")[: max(line or 0, 0)]
    return next(_hints(script, message, lines), None)


def _hints(script: Script, message: str, lines: list[str]) -> Iterator[str]:
    """`lines` ends with the line of the error. Rules see its start only, to bound their cost."""
    text = lines[-1][:2000] if lines else ""
    javascript = script.language == "javascript"
    if re.search(_SYNTAX, message):
        yield from _syntax_hints(script, lines)
    elif re.search("TypeError|AttributeError", message) and (name := _not_awaited(lines, text)):
        given = "a promise" if javascript else "an awaitable"
        yield f"Is an await missing? {name}() gives {given}, not its result."
    for said, holds, advice in _JAVASCRIPT if javascript else _PYTHON:
        if re.search(said, message) and re.search(holds, text):
            yield advice
    if re.search(_SYNTAX, message):
        if javascript and _awaits_in_plain_function(lines):
            yield "await works at the top level and in async functions. Mark the function around it async."
        if (likelier := likelier_language(script.source)) != script.language and not parse(
            script.source, likelier
        ).syntax_fault():
            yield f"This was read as {script.language}, but is valid {likelier}. Set language to {likelier}."


def _syntax_hints(script: Script, lines: list[str]) -> Iterator[str]:
    if script.source.lstrip().startswith("```"):
        yield "Remove the Markdown fence (```) around the script."
    if "\n" not in script.source.strip() and re.search(r"[;{})]\\n", script.source):
        yield "The script holds \\n where it should have line breaks. It was probably escaped twice."
    if script.language == "javascript" and _ends_template_early(lines):
        yield "A backtick inside a `template` ends it. Write \\` for each backtick in a prompt."
    if lines and re.search(r"[(,=:]\s*[\u2018\u201c]", lines[-1]):
        yield "Curly quotes do not start a string. Use ' or \"."


def _ends_template_early(lines: list[str]) -> bool:
    """Whether a word follows a closing backtick at once, on the line of the error."""
    *earlier, text = lines or [""]
    inside = sum(len(_BACKTICK.findall(line)) for line in earlier) % 2 == 1
    for match in _BACKTICK.finditer(text):
        if inside and re.match(r"[\w/$<@`-]|\.\w+[`/]", text[match.end() : match.end() + 40]):
            return True
        inside = not inside
    return False


def _not_awaited(lines: list[str], text: str) -> str | None:
    """The function whose result the failing line uses without an await."""
    if direct := re.search(
        rf"\bawait\s+({_CALLS})\((?:[^()]|\([^()]*\))*\)\s*(?:\.(?!then|catch|finally)|\[)", text
    ):
        return direct[1]
    latest = {}
    for match in re.finditer(r"([\w$]{1,80})\s*=(?![=>])\s*(\w*)(\()?", "\n".join(lines)):
        latest[match[1]] = match[2] if match[3] and re.fullmatch(_CALLS, match[2]) else None
    for variable in re.findall(r"(?<![\w$.])(?<!await )[\w$]+", text):
        if function := latest.get(variable):
            return function
    return None


def _awaits_in_plain_function(lines: list[str]) -> bool:
    if not lines or "await" not in lines[-1]:
        return False
    before = "\n".join(lines[-30:]).rpartition("await")[0][-4000:]
    openers = re.findall(r"(async\s*)?(?:\bfunction\b|(?:\([^()]*\)|\b[\w$]+)\s*=>)", before)
    return bool(openers) and not openers[-1]
