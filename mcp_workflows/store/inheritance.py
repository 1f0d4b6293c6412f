"""How a resumed run takes over earlier journals without copying them or needing their runs to be kept."""

import os
import sqlite3
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from mcp_workflows.store.reading import EARLIER, JournalReader, read_only_uri


@dataclass(frozen=True)
class Inheritance:
    """The calls that a resumed run takes over. Their events keep their old positions."""

    reader: JournalReader
    calls: Collection[int]
    last_position: int

    def link_into(self, folder: Path) -> tuple[list[tuple[int, str]], set[str]]:
        """Gives the file of each call, and the names of all the texts that those files hold."""
        old, own_name = self.reader.path, f"{self.reader.path.parent.name}.sqlite"
        files = self.reader.inherited_files()
        journal_names = [(call, files.get(call, own_name)) for call in self.calls]
        needed, texts = {name for _, name in journal_names}, set()
        (folder / EARLIER).mkdir()
        for name, path in [(own_name, old), *((path.name, path) for path in self.reader.earlier_journals())]:
            names = JournalReader(path).text_names()
            if names or name in needed:
                texts.update(names)
                _link(path, folder / EARLIER / name)
        return journal_names, texts


def _link(journal: Path, destination: Path) -> None:
    try:
        if "immutable" not in read_only_uri(journal):
            # Its owner was killed, and its last commits are still in the file beside it.
            with closing(sqlite3.connect(journal)) as db:
                _, written, moved = db.execute("PRAGMA wal_checkpoint(FULL)").fetchone()
            if written != moved:
                raise OSError("it is being read")
        os.link(journal, destination)
    except (OSError, sqlite3.Error):
        # Some file systems have no hard links.
        with (
            closing(sqlite3.connect(read_only_uri(journal), uri=True)) as source,
            closing(sqlite3.connect(destination)) as copy,
        ):
            source.backup(copy)
