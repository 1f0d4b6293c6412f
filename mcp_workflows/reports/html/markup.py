"""Builds HTML in which every string is text, unless it was built here."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias

from mcp_workflows.domain.text import printable


class Markup(str):
    __slots__ = ()


Child: TypeAlias = "str | Iterable[Child]"


def tag(name: str, *children: Child, **attributes: object) -> Markup:
    """`class_` stands for `class`. An attribute that is None is left out."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    # A parser drops one newline after <pre>, which must not be the text's own.
    opening = f"<{name}{pairs}>\n" if name == "pre" else f"<{name}{pairs}>"
    return Markup(f"{opening}{_joined(children)}</{name}>")


def badge(look: str, text: str = "") -> Markup:
    return tag("span", text or look.replace("_", " "), class_=f"status {look}")


def _joined(child: Child) -> str:
    if isinstance(child, Markup):
        return child
    if isinstance(child, str):
        return escape(printable(child), quote=False)
    return "".join(map(_joined, child))
