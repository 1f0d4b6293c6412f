"""Colours, marks and short figures. A state always has a mark or a word too, never a colour alone."""

from rich.text import Text
from textual.theme import Theme

TEXT, FAINT, LINE = "#dde2ea", "#8b95a7", "#39424f"
GREEN, RED, AMBER, BLUE, VIOLET = "#5fc48d", "#ff7b84", "#e5b95c", "#74aefc", "#b99af7"
CURSOR, IDLE_CURSOR = "#27405f", "#222833"

THEME = Theme(
    "workflows",
    primary=BLUE,
    success=GREEN,
    warning=AMBER,
    error=RED,
    foreground=TEXT,
    background="#14171d",
    surface="#1d222b",
    panel=LINE,
    variables={"scrollbar": LINE, "scrollbar-background": "#14171d"},
)

_STATES = {
    "queued": ("·", FAINT),
    "running": ("●", BLUE),
    "paused": ("‖", AMBER),
    "succeeded": ("✓", GREEN),
    "done": ("✓", FAINT),
    "recovered": ("↷", AMBER),
    "completed": ("✓", GREEN),
    "completed_with_errors": ("!", AMBER),
    "replayed": ("↺", VIOLET),
    "failed": ("✗", RED),
    "damaged": ("✗", RED),
    "skipped": ("»", AMBER),
    "stopped": ("■", FAINT),
    "interrupted": ("?", AMBER),
    "uncertain": ("?", AMBER),
    "asking": ("?", AMBER),
    "check_failed": ("✗", RED),
    **dict.fromkeys(("objected", "unresolved", "gave_up", "nonzero_exit", "not_landed"), ("!", AMBER)),
    # The states of changes.
    "landed": ("✓", GREEN),
    "unchanged": ("=", FAINT),
    "rejected": ("✗", RED),
    "discarded": ("■", FAINT),
    "waiting": ("·", FAINT),
    **dict.fromkeys(("blocked", "unjudged", "unfinished", "not merged"), ("!", AMBER)),
    **dict.fromkeys(("writing", "checking", "reviewing", "ready"), ("●", BLUE)),
}


def mark(state: str, words: str = "") -> Text:
    sign, colour = _STATES[state]
    return Text(f"{sign} {words}".rstrip(), colour)


def badge(state: str) -> Text:
    return mark(state, state.replace("_", " "))


def faint(text: str) -> Text:
    return Text(text, FAINT)


def short_count(count: int) -> str:
    if count < 1000:
        return str(count)
    size, unit = (count / 1000, "k") if count < 999_500 else (count / 1_000_000, "M")
    return f"{size:.1f}{unit}" if size < 99.95 else f"{size:.0f}{unit}"


def clock(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def fitted(text: Text, width: int, *, right: bool = False) -> Text:
    """Exactly `width` cells."""
    text = text.copy()
    text.truncate(max(width, 1), overflow="ellipsis")
    text.align("right" if right else "left", width)
    return text


def spread(left: Text, right: Text, width: int) -> Text:
    """One line with a text at each end. The left one gives way."""
    return Text.assemble(fitted(left, width - right.cell_len - 1), " ", right)
