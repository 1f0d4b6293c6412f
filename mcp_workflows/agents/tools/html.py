"""A web page as plain text that keeps its headings, lists, links, tables and code."""

import re
from html.parser import HTMLParser
from urllib.parse import urljoin

_HIDDEN = {"script", "style", "noscript", "template", "svg"}
_PARAGRAPHS = {"p", "title", "ul", "ol", "dl", "table", "blockquote", "section", "article", "hr"}
_LINES = {"div", "br", "tr", "dt", "dd", "header", "footer", "nav", "main", "aside", "figcaption"}
_OPENINGS = {
    **dict.fromkeys(_PARAGRAPHS, "\n\n"),
    **dict.fromkeys(_LINES, "\n"),
    **{f"h{level}": f"\n\n{'#' * level} " for level in range(1, 7)},
    "li": "\n- ",
    "td": " | ",
    "th": " | ",
    "pre": "\n\n```\n",
}
_CLOSINGS = {
    **dict.fromkeys([*_PARAGRAPHS, *(f"h{level}" for level in range(1, 7))], "\n\n"),
    **dict.fromkeys(_LINES - {"br", "tr"}, "\n"),
    "pre": "\n```\n\n",
}


def html_to_text(html: str, url: str) -> str:
    reader = _Reader(url)
    reader.feed(html)
    reader.close()
    lines = "\n".join(line.rstrip() for line in "".join(reader.parts).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", lines).strip()


class _Reader(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.parts = ["\n"]
        self._url = url
        self._hidden = 0
        self._verbatim = False
        self._link = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._hidden += tag in _HIDDEN
        self._verbatim |= tag == "pre"
        self._add(_OPENINGS.get(tag, ""))
        if tag == "a" and not self._link and (link := self._target(dict(attrs).get("href") or "")):
            self._link = link
            self._add("[")
        elif tag == "img":
            self.handle_data(dict(attrs).get("alt") or "")

    def handle_endtag(self, tag: str) -> None:
        self._hidden = max(self._hidden - (tag in _HIDDEN), 0)
        self._verbatim &= tag != "pre"
        self._add(_CLOSINGS.get(tag, ""))
        if tag == "a" and self._link:
            self._add(f"]({self._link})")
            self._link = ""

    def handle_data(self, data: str) -> None:
        if not self._verbatim:
            data = re.sub(r"\s+", " ", data)
            data = data.lstrip() if self.parts[-1][-1] in " \n" else data
        self._add(data)

    def _add(self, text: str) -> None:
        if text and not self._hidden:
            self.parts.append(text)

    def _target(self, href: str) -> str:
        try:
            link = urljoin(self._url, href.strip())
        except ValueError:
            return ""
        return link if href[:1] not in "#" and link.startswith("http") and not self._verbatim else ""
