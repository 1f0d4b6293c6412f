"""The usual slips behind an error. A hint is given only where the source bears it out."""

import re
from collections.abc import Iterator

from mcp_workflows.domain.script import Script
from mcp_workflows.scripts.language import likelier_language, parse
from mcp_workflows.scripts.syntax import ASYNC_GLOBALS, GLOBALS, position
from mcp_workflows.scripts.unawaited import unawaited_uses

NO_IMPORTS = (
    "A workflow cannot import modules or reach files, the network or processes itself. "
    "Let an agent do that work, or run a command with shell()."
)
_BACKTICK = re.compile(r"(?<!\\)`")
# The engine blames a call that spans several lines on its last argument.
_CALL_LINES = 15
_SYNTAX = r"SyntaxError|IndentationError"
_TYPESCRIPT = (
    r"\b(?:const|let|var)\s+[\w$]+\s*:\s*\w|^\s*(?:export\s+)?(?:interface|enum)\s+\w+"
    r"|^\s*(?:export\s+)?type\s+\w+\s*="
    r"|[\w)\]}]\s+(?:as|satisfies)\s+(?:const|any|string|number|unknown|[A-Z]\w*)\b|\b\w+<[\w\[\], |]+>\("
    r"|\((?:[\w$]+,\s*)*[\w$]+\??\s*:\s*[\w\[\]<>| ]+[,)=]|\):\s*\w[\w\[\]<>| ]*(?:=>|\{)|[\w)\]]!\."
)
_NULL = "agent() gives {null} if the agent failed or was skipped, and so do parallel() and pipeline()."

# What the message says, what the line holds, and the hint. The first that fits is given.
_Rules = tuple[tuple[str, str, str], ...]
_BOTH: _Rules = (
    (
        r"unexpected token|unexpected data|unexpected end|JSONDecodeError|in JSON",
        r"\bJSON\.parse\(|\bjson\.loads\(",
        "If this is an agent's answer: give the call a schema, and it comes back checked and parsed.",
    ),
    (_SYNTAX, r"[(,=:]\s*[\u2018\u201c]", "Curly quotes do not start a string. Use ' or \"."),
    (
        _SYNTAX,
        r"^[^'\"`]*'[^'\"`]*\w'(?:s|t|re|ve|ll|d|m)\b",
        "An apostrophe ends a string in single quotes. Write \\'.",
    ),
)
_JAVASCRIPT: _Rules = (
    (r"returned while", r"=>\s*\{\s*agent\(", "An arrow function with braces must `return` its call."),
    (
        r"returned while",
        r"\bawait\s+(?:agent|shell|ask|workflow)\([^;]*$|\basync\b.*\bawait\b",
        "If this call is in a function, await that too, as in `return await main()`. "
        "forEach() does not wait: use pipeline() or for...of.",
    ),
    (r"\bz'? is not defined", r"\bz\.", "There is no zod. Give agent() a JSON Schema as a plain object."),
    (_SYNTAX, r"^\s*import\s*\{.*\bagent\b", "agent() and the others are globals. Remove the import."),
    (r"could not load module", "", NO_IMPORTS),
    (
        r"end of string",
        r"^[^`]*$",
        "A string in quotes must end on its line. For several lines, use `backticks`.",
    ),
    (_SYNTAX, r"^\s*import\b|\bimport\s*[(.]|^\s*export\b.*\bfrom\s*['\"]", NO_IMPORTS),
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
        "If this comes from args: args is what the caller passed, and may be absent, or text if it was not "
        "valid JSON. Describe it in meta.args to have it checked before the run.",
    ),
    (r"of null", "", _NULL.format(null="null") + " Test for it, or use .filter(Boolean)."),
    (
        r"\b(?:None|True|False|len|range)'? is not defined",
        "",
        "That is Python. Set language to python if you meant it.",
    ),
)
_PYTHON: _Rules = (
    (
        r"^(?!.*await).*\b(?:Future|Task|_Gathering|coroutine)\b",
        "",
        "Is an await missing? This is an awaitable, not its result.",
    ),
    (
        r"\bphase\(\) takes|context manager",
        r"\bphase\(",
        "Call phase(title), then do its work on the next lines.",
    ),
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
    (
        r"'dict' object has no attribute",
        "",
        'args, structured answers and what shell() gives are dicts: write value["key"].',
    ),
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


def hint(script: Script, message: str, line: int | None, column: int | None) -> str | None:
    lines = script.source.split("\n")[: max(line or 0, 0)] or [""]
    return next(_hints(script, message, lines, column or 1), None)


def _hints(script: Script, message: str, lines: list[str], column: int) -> Iterator[str]:
    """Best first. `lines` ends with the line of the error."""
    # Only so much of a minified line is looked at.
    text = lines[-1][max(column - 1000, 0) : column + 1000]
    javascript, syntax = script.language == "javascript", bool(re.search(_SYNTAX, message))
    if script.source.lstrip().startswith("```"):
        yield "Remove the Markdown fence (```) around the script."
    if "is not defined" in message and re.fullmatch(r"[\w./-]+", script.source.strip()):
        yield "script takes source code. Give a file as script_path, and a saved workflow as name."
    if syntax and "\n" not in script.source.strip() and re.search(r"[;{})]\\n", script.source):
        yield "The script holds \\n where it should have line breaks. It was probably escaped twice."
    if javascript and _ends_template_early(lines, column):
        yield "A backtick inside a `template` ends it. Write \\` for each backtick in a prompt."
    misused = re.search("TypeError|AttributeError", message) and "await" not in message
    if misused and (function := _not_awaited(script, lines, text)):
        given = "a promise" if javascript else "an awaitable"
        yield f"Is an await missing? {function}() gives {given}, not its result."
    for said, holds, advice in (*(_JAVASCRIPT if javascript else _PYTHON), *_BOTH):
        if re.search(said, message) and re.search(holds, text):
            yield advice
    if "not a function" in message and re.search(r"\bagent\.\w+\(", "\n".join(lines[-_CALL_LINES:])):
        yield "agent has no methods. To continue a conversation, call agent() with resume or operator."
    if "not a function" in message and _used_as_text(lines, text):
        yield "shell() gives {code, stdout, stderr}. Its output is in .stdout."
    if (unknown := re.search(r"(\w+)'? is not defined", message)) and f"{unknown[1]}(" in text:
        yield f"A workflow is given these globals: {', '.join(GLOBALS)}."
    if syntax and javascript and _awaits_in_plain_function(lines):
        yield "await works at the top level and in async functions. Mark the function around it async."
    if syntax and javascript and _is_python_under_meta(script.source):
        yield 'Only the meta is JavaScript. In Python, write meta = {"name": ...}, with the keys in quotes.'
    if syntax and (other := likelier_language(script.source)) != script.language:
        tree = parse(script.source, other)
        if not tree.syntax_fault():
            yield f"This was read as {script.language}, but is valid {other}. Set language to {other}."


def _ends_template_early(lines: list[str], column: int) -> bool:
    """Whether the error lies just after a backtick that closes a template but looks like it opens one."""
    start = lines[-1].rfind("`", max(column - 3, 0), column)
    if start < 0 or not re.match(r"`(?:[\w/$<@-]|\.[\w/]+`)", lines[-1][start:]):
        return False
    before = "\n".join([*lines[:-1], lines[-1][:start]])
    nested = before.rfind("${") > before.rfind("}")
    return not nested and len(_BACKTICK.findall(before)) % 2 == 1


def _not_awaited(script: Script, lines: list[str], text: str) -> str | None:
    """The function whose result the failing line uses without an await."""
    for function, offset in unawaited_uses(parse(script.source, script.language)):
        if position(script.source, offset)[0] == len(lines):
            return function
    assignments = re.finditer(r"\b(\w+)\s*=(?![=>])\s*(\w*\(?)", "\n".join(lines))
    latest = {match[1]: match[2] for match in assignments}
    for variable in re.findall(r"(?<![\w.])(?<!await )\w+", text):
        if (value := latest.get(variable, "")).endswith("(") and value[:-1] in ASYNC_GLOBALS:
            return None if parse(script.source, script.language).binds(value[:-1]) else value[:-1]
    return None


def _used_as_text(lines: list[str], text: str) -> bool:
    """Whether the failing line calls a method of what shell() gave."""
    variables = re.findall(r"(\w+)\s*=\s*await\s+shell\(", "\n".join(lines))
    direct = re.search(r"\(await\s+shell\(.*\)\)\.\w+\(", text)
    return bool(direct) or not set(variables).isdisjoint(re.findall(r"(?<![\w.])(\w+)\??\.\w+\(", text))


def _is_python_under_meta(source: str) -> bool:
    rest, found = re.subn(r"(?m)^(?:export )?const (?=meta\b)", "", source)
    return bool(found) and not parse(rest, "python").syntax_fault()


def _awaits_in_plain_function(lines: list[str]) -> bool:
    if "await" not in lines[-1]:
        return False
    before = "\n".join(lines[-30:]).rpartition("await")[0][-4000:]
    openers = re.findall(r"(async\s*)?(?:\bfunction\b|(?:\([^()]*\)|\b[\w$]+)\s*=>)", before)
    return bool(openers) and not openers[-1]
