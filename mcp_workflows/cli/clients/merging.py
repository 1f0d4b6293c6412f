"""What an edit of a settings file must come to, whatever the syntax."""

from typing import Any


def merged(old: Any, new: Any) -> Any:
    """Mappings are merged key by key, and other values replaced."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: merged(old.get(key), value) for key, value in new.items()}
    return new
