"""The few lines of a failed check that say what went wrong, for views that have room for one line."""

import re

from mcp_workflows.domain.text import printable

_REJECTION = re.compile(r"The gate `.*?` rejected the work\. It ([^\n]*):\n(.*)", re.DOTALL)
_MOST_LINES = 3
_LINE_CHARS = 300
# The first kind that the output holds is shown.
_TELLING = [
    re.compile(pattern)
    for pattern in (
        r"^(?:FAILED|ERROR) \S+ - .*(?<!\.\.\.)$",  # pytest's summary, unless it was cut to fit
        r"^E {3}\S",  # pytest's tracebacks
        r"^\s*(?:Failed example|Expected|Received|Got): ",  # doctest and Jest
        r"^\s*(?:[\w.]*(?:Error|Exception)\b(?: \[\w+\])?(?::|$)|panic:|(?:left|right):)|\bpanicked at\b",
        r"\berror(?:\[\w+\]| TS\d+)?:|^\s*\S+\.\w+:\d+(?::\d+)?: \S",  # compilers, linters and Go's tests
        r"^\s*(?:FAIL|FAILED|not ok|--- FAIL)\b|^\s*[\u2716\u2717\u25cf] ",
        r"(?i)\b(?:error|fatal|failed|failure|not found|denied|cannot)\b",
    )
]
_DOCTEST_HEADING = re.compile(r"^(Failed example:|Expected:|Got:)\n", re.MULTILINE)
_PROGRESS = re.compile(r"[\W_]*|(?:\S+ )?[.FEsxX]+ *(?:\[ *\d+%\])?")


def telling_lines(output: str) -> list[str]:
    """The lines that name the error, or else the last ones."""
    text = _DOCTEST_HEADING.sub(r"\1 ", printable(output.replace("\r\n", "\n").replace("\r", "\n")))
    lines = [line[:_LINE_CHARS].rstrip() for line in text.split("\n")]
    lines = [line for line in lines if not _PROGRESS.fullmatch(line)]
    found = next(filter(None, ([line for line in lines if kind.search(line)] for kind in _TELLING)), None)
    shown = list(dict.fromkeys(found))[:_MOST_LINES] if found else lines[-_MOST_LINES:]
    return [" ".join(line.removeprefix("E  ").split()) for line in shown]


def brief_failure(message: str) -> str:
    """A gate's rejection as its error alone. Any other message is left as it is."""
    if not (rejection := _REJECTION.match(message)):
        return message
    lines = telling_lines(rejection[2])
    return f"The gate {rejection[1]}" + (f": {' | '.join(lines)}" if lines else " and printed nothing.")
