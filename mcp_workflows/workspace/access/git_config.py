"""Tells whether git's config is still the same, so that a question about it is asked once."""

import os
from collections.abc import Hashable
from pathlib import Path

_VARIABLES = ("GIT_", "HOME", "XDG_CONFIG_HOME", "EMAIL", "PATH", "USERPROFILE")


def config_state(folder: Path | None) -> Hashable | None:
    """A value that is equal wherever git reads the same config. None if the config includes other files.

    With no folder, the value is for the config that lies outside any repository.
    """
    home, named = Path.home(), os.environ.get
    files = [
        Path(named("GIT_CONFIG_SYSTEM") or "/etc/gitconfig"),
        Path(named("GIT_CONFIG_GLOBAL") or home / ".gitconfig"),
        Path(named("XDG_CONFIG_HOME") or home / ".config", "git/config"),
    ]
    if folder:
        entry = next((at / ".git" for at in (folder, *folder.parents) if os.path.lexists(at / ".git")), None)
        if entry is None:
            return None
        own = entry if entry.is_dir() else entry.parent / _text(entry).removeprefix("gitdir:").strip()
        files += [own / _text(own / "commondir").strip() / "config", own / "config.worktree"]
    texts = tuple(map(_text, files))
    if any("[include" in text.lower() for text in texts):
        return None
    return texts, tuple((name, os.environ[name]) for name in os.environ if name.startswith(_VARIABLES))


def _text(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes()) if file.is_file() else ""
    except (OSError, ValueError):
        return ""
