"""The folders that hold a project's settings when work starts somewhere below its top."""

import os
from pathlib import Path


def holds_home(folder: Path) -> bool:
    """Such a folder is no workspace: it holds the user's keys and every other project."""
    return Path.home().resolve().is_relative_to(folder)


def project_folders(folder: Path) -> list[Path]:
    """`folder`, and each one above it up to the top of its git repository. The nearest comes first.

    A repository that holds the home folder, such as one of dotfiles, is no project.
    """
    folders = [folder, *folder.parents]
    for count, each in enumerate(folders, 1):
        if os.path.lexists(each / ".git"):
            return folders[:count] if count > 1 and not holds_home(each) else [folder]
    return [folder]


def projects_at(directory: Path, workspace: Path) -> list[Path]:
    """The projects whose settings hold in `directory`: those that it lies in, then the workspace."""
    below = [folder for folder in (directory, *directory.parents) if workspace in folder.parents]
    marks = (".git", ".agents", ".claude", ".pi")
    inner = [folder for folder in below if any(os.path.lexists(folder / mark) for mark in marks)]
    return [*inner[:1], workspace]
