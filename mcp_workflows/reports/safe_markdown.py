"""Markdown that a script made, with agents' text in it, made safe to show, to paste and to put in a page.

It keeps its headings, lists, tables, code and web links. It can load nothing and run nothing.
"""

import re
from functools import cache, lru_cache
from itertools import cycle
from typing import TYPE_CHECKING

from mcp_workflows.domain.text import printable

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_WEB_LINK = re.compile(r"https?://", re.IGNORECASE)
_CODE_SPAN = r"(?<!`)(?P<ticks>`+)(?!`).+?(?<!`)(?P=ticks)(?!`)"
# Escapes and code spans come first, so that they are passed over.
_ACTIVE = re.compile(rf"\\.|{_CODE_SPAN}|(?P<active><|!(?=\[)|\](?=\((?!https?://)))")
_LAST_LINE = "The end."


def fenced(text: str) -> str:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("```+", text))])
    return f"{fence}text\n{text}\n{fence}"


# A status, a file and a page show the same report in turn.
@lru_cache(maxsize=4)
def safe_markdown(text: str) -> str:
    """HTML, images and links to anywhere but the web become text, and an open code block is closed."""
    lines = printable(text).strip("\n").split("\n")
    # An escaped tag no longer hides the Markdown that follows it, so that is looked at in turn.
    for _ in range(3):
        tokens = _parser(strict=False).parse("\n".join([*lines, "", _LAST_LINE]))
        unsafe = {number for token in tokens if _is_active(token) for number in range(*token.map or (0, 0))}
        if not unsafe:
            closing = [tokens[-1].markup] if tokens[-1].type == "fence" else []
            return "\n".join([*lines, *closing])
        lines = [_defused(line) if number in unsafe else line for number, line in enumerate(lines)]
    return fenced(printable(text))


def markdown_html(text: str) -> str:
    """HTML for an element of the class `report`."""
    parser = _parser(strict=True)
    tokens = parser.parse(printable(text))
    for token in tokens:
        # The pages that show it forbid inline styles.
        if alignment := token.attrs.pop("style", None):
            token.attrs["class"] = str(alignment).replace("text-align:", "align-")
        for link in (child for child in token.children or () if child.type == "link_open"):
            link.attrs["rel"] = "noopener noreferrer"
    _label_cells(tokens)
    return str(parser.renderer.render(tokens, parser.options, {}))


def _label_cells(tokens: list["Token"]) -> None:
    """A narrow page stacks the cells of a wide table, and then shows each with its column's heading."""
    headings: list[str] = []
    for index, token in enumerate(tokens):
        if token.type == "table_open":
            headings = []
        elif token.type == "th_open":
            headings.append("".join(child.content for child in tokens[index + 1].children or ()))
        elif token.type == "tbody_open":
            labels = cycle(headings)
        elif token.type == "td_open" and len(headings) > 2:
            token.attrs["data-label"] = next(labels)


@cache
def _parser(*, strict: bool) -> "MarkdownIt":
    """The strict one takes what is unsafe for text. The other reads it as a careless viewer would."""
    from markdown_it import MarkdownIt

    class Parser(MarkdownIt):
        def validateLink(self, url: str) -> bool:
            return not strict or bool(_WEB_LINK.match(url))

    parser = Parser("commonmark", {"html": not strict}).enable(["table", "strikethrough"])
    return parser.disable("image") if strict else parser


def _is_active(token: "Token") -> bool:
    return token.type == "html_block" or any(
        child.type in ("html_inline", "image")
        or (child.type == "link_open" and not _WEB_LINK.match(str(child.attrs["href"])))
        for child in token.children or ()
    )


def _defused(line: str) -> str:
    def escape(found: re.Match[str]) -> str:
        return f"\\{found[0]}" if found["active"] else found[0]

    return _ACTIVE.sub(escape, line)
