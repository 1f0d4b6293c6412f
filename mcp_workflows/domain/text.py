"""Text from scripts and agents, made safe to show."""

import re

_ESCAPE_SEQUENCES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
# C0 and C1 controls but tab and newline, and the marks that reorder text.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SURROGATES = re.compile("[\ud800-\udfff]")


def well_formed(text: str) -> str:
    """Text that UTF-8 can carry. Slicing an emoji in JavaScript leaves half of it behind."""
    return text if text.isascii() else _SURROGATES.sub("\ufffd", text)


def printable(text: str) -> str:
    """Text that cannot steer a terminal."""
    if text.isprintable():
        return text
    return well_formed(_CONTROLS.sub("", _ESCAPE_SEQUENCES.sub("", text)))


def one_line(text: str, width: int) -> str:
    line = " ".join(printable(text[: width * 8]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def head_and_tail(text: str, max_bytes: int) -> str:
    """The text within about `max_bytes` of UTF-8, without its middle, with the cut labelled."""
    data = well_formed(text).encode()
    if len(data) <= max_bytes:
        return text
    half = max(max_bytes - 48, 2) // 2
    head, tail = data[:half].decode(errors="ignore"), data[-half:].decode(errors="ignore")
    return f"{head}\n[… {len(data) - 2 * half:,} bytes cut …]\n{tail}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
