"""`escape_markdown`, by the same rules as in javascript/values.js."""

import re

_PIECE = re.compile(
    r"(?P<code>(?<!`)(?P<ticks>`+)(?!`).+?(?<!`)(?P=ticks)(?!`))"
    r"|(?P<mention>(?<![\w`])@[\w/-]+`*)"
    r"|[\\`*\[\]<~$]|&(?=#?\w+;)|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|^[#>+=|:-]|#$",
    re.ASCII,
)
_LIST_NUMBER = re.compile(r"^([0-9]+)([.)])(?= |$)")


def escape_markdown(text: object) -> str:
    """One line that Markdown shows as it was written. Code spans stay code, and nobody is mentioned."""

    def escape(found: re.Match[str]) -> str:
        if mention := found["mention"]:
            name = mention.rstrip("`")
            return f"`{name}`" + "\\`" * (len(mention) - len(name))
        return found["code"] or f"\\{found[0]}"

    return _LIST_NUMBER.sub(r"\1\\\2", _PIECE.sub(escape, " ".join(str(text).split())))
