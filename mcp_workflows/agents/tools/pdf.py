"""A PDF's text, page by page, and the pictures in it. pypdf cannot draw a page, so drawings are not seen."""

import logging
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, cast

from mcp_workflows.agents.tools.images import MAX_IMAGES, Gallery
from mcp_workflows.agents.tools.tool import PAGE_CHARS, Context, ToolAnswer
from mcp_workflows.domain.errors import Refusal
from mcp_workflows.domain.text import counted

if TYPE_CHECKING:
    from pypdf import PageObject

_PAGES = 20

# It warns of each flaw that it works around, hundreds of times in one ordinary paper.
logging.getLogger("pypdf").setLevel(logging.ERROR)


def read_pdf(context: Context, file: IO[bytes], path: str, first: int, limit: int, column: int) -> ToolAnswer:
    from pypdf import PasswordType, PdfReader

    try:
        reader = PdfReader(file)
        # Many PDFs are encrypted only to forbid printing, with an empty password.
        is_locked = reader.is_encrypted and reader.decrypt("") == PasswordType.NOT_DECRYPTED
        total = 0 if is_locked else len(reader.pages)
    except Exception as error:  # pypdf raises many kinds on a damaged file
        raise Refusal(f"{path} is a PDF that cannot be read: {error}") from None
    if is_locked:
        raise Refusal(f"{path} is a PDF that needs a password.")
    if first > total:
        raise Refusal(f"{path} has only {counted(total, 'page')}. In a PDF, offset and limit count pages.")
    gallery = Gallery()
    parts: list[str] = []
    for number in range(first, min(first + (limit or _PAGES), total + 1)):
        context.stop_if_abandoned()
        page = reader.pages[number - 1]
        try:
            text, pictures = "\n".join([page.extract_text(), *_notes(page)]).strip(), len(page.images)
        except Exception as error:
            parts.append(f"[Page {number} of {total} cannot be read: {error}]")
            continue
        # A page without text is a scan or a figure.
        shows_pictures = limit == 1 or not text
        is_full = shows_pictures and pictures and len(gallery.images) + pictures > MAX_IMAGES
        if parts and (is_full or sum(map(len, parts)) + len(text) > PAGE_CHARS):
            break
        start = 0 if parts else max(column - 1, 0)
        lines = [f"[Page {number} of {total}]", text[start : start + PAGE_CHARS]]
        if len(text) > start + PAGE_CHARS:
            lines.append(f"[Page cut: read on with offset={number} column={start + PAGE_CHARS + 1}]")
        if not (text or pictures):
            lines.append("[It has no text and no image. Drawings cannot be shown.]")
        elif shows_pictures:
            lines += (_picture(page, index, gallery) for index in range(min(pictures, MAX_IMAGES)))
            lines += [f"[{counted(pictures - MAX_IMAGES, 'more image')} left out.]"] * (pictures > MAX_IMAGES)
        elif pictures:
            lines.append(f"[It has {counted(pictures, 'image')}: to see, read with offset={number} limit=1]")
        parts.append("\n".join(filter(None, lines)))
    if first + len(parts) <= total:
        parts.append(f"[More pages follow: read on with offset={first + len(parts)}]")
    return ToolAnswer("\n".join(parts), tuple(gallery.images))


def _notes(page: "PageObject") -> Iterator[str]:
    """Comments and what was typed into a form, which are no part of the page's text."""
    from pypdf.generic import DictionaryObject

    for reference in page.annotations or ():
        if isinstance(note := reference.get_object(), DictionaryObject):
            field = note if "/T" in note or "/Parent" not in note else cast(DictionaryObject, note["/Parent"])
            if note.get("/Subtype") == "/Widget" and "/V" in field and field["/V"]:
                yield f"[Form field {field.get('/T')}: {field['/V']}]"
            elif note.get("/Subtype") != "/Link" and "/Contents" in note and note["/Contents"]:
                yield f"[Comment: {note['/Contents']}]"


def _picture(page: "PageObject", index: int, gallery: Gallery) -> str:
    try:
        data = page.images[index].data
    except Exception as error:
        return f"[An image was left out: {error}]"
    return gallery.add(data or b"")
