"""A web page as Markdown, which keeps its headings, lists, links, tables and code."""

import re
from urllib.parse import urljoin

_HIDDEN = ("script", "style", "noscript", "template", "svg")


def html_to_text(html: str, url: str) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    # Unlike the standard library's parser, lxml knows where an omitted </li> or </td> belongs.
    page = BeautifulSoup(html, "lxml")
    for tag in page(_HIDDEN):
        tag.extract()
    for title in page("title"):
        title.name = "p"
    for image in page("img"):
        image.replace_with(str(image.get("alt") or ""))
    base = page.find("base", href=True)
    url = (base and _target(url, str(base["href"]))) or url
    for link in page("a"):
        link.attrs = {"href": _target(url, str(link.get("href") or ""))}
    converter = MarkdownConverter(
        heading_style="atx", bullets="-", escape_asterisks=False, escape_underscores=False
    )
    try:
        text = converter.convert_soup(page)
    except RecursionError:  # hundreds of tags that were never closed
        text = page.get_text("\n")
    return re.sub(r"\n{3,}", "\n\n", text).strip()


def _target(url: str, href: str) -> str:
    """Empty unless it is another page that could be fetched."""
    try:
        link = urljoin(url, href.strip())
    except ValueError:
        return ""
    return link if href[:1] not in "#" and link.startswith("http") else ""
