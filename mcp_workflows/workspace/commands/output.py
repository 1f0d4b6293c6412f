"""One stream of a command's output."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from mcp_workflows.workspace.access.secrets import mask_keys

MAX_OUTPUT_BYTES = 2 << 20
# An endless command must not fill the disk.
MAX_SAVED_BYTES = 256 << 20
_NOTHING = rb"\A(?!)"


class Output:
    """Keeps a stream's head and tail, and all of it in `file` once it is longer than `save_over`.

    The keys of `masks` are replaced first, so that neither a cut nor the file holds a part of one.
    """

    def __init__(self, masks: Mapping[str, str], file: Path | None = None, save_over: int = 0) -> None:
        self._labels = {os.fsencode(secret): label.encode() for secret, label in masks.items()}
        # The end of the last piece, if it may be the start of a secret.
        self._held = b""
        self._head, self._tail, self._length = bytearray(), bytearray(), 0
        self._file, self._save_over, self._saved_length = file, save_over, 0

    @property
    def saved(self) -> Path | None:
        return self._file if self._saved_length else None

    @property
    def is_cut(self) -> bool:
        return self._length > len(self._head) + len(self._tail)

    def add(self, data: bytes) -> None:
        if self._labels:
            data = self._held + data
            end = self._safe_end(data)
            data, self._held = self._masked(data[:end]), data[end:]
        self._keep(data)

    def close(self) -> None:
        held, self._held = self._held, b""
        if held:
            self._keep(self._masked(held))

    def text(self) -> str:
        cut = self._length - len(self._head) - len(self._tail)
        label = f"\n[… {cut:,} bytes cut; narrow the command's output to see them …]\n" if cut else ""
        return mask_keys((self._head + label.encode() + self._tail).decode(errors="replace"))

    def _safe_end(self, data: bytes) -> int:
        # Only a secret with a line break in it can start before the last line.
        first = 0 if any(b"\n" in secret for secret in self._labels) else data.rfind(b"\n") + 1
        starts = range(max(len(data) - max(map(len, self._labels)) + 1, first), len(data))
        unfinished = (at for at in starts if any(secret.startswith(data[at:]) for secret in self._labels))
        end = next(unfinished, len(data))
        across = (found.start() for found in self._present(data).finditer(data) if found.end() > end)
        return min(end, next(across, end))

    def _masked(self, data: bytes) -> bytes:
        return self._present(data).sub(lambda found: self._labels[found[0]], data)

    def _present(self, data: bytes) -> re.Pattern[bytes]:
        """A plain search for each secret is far quicker than one pattern for all."""
        return re.compile(b"|".join(re.escape(each) for each in self._labels if each in data) or _NOTHING)

    def _keep(self, data: bytes) -> None:
        self._length += len(data)
        if self._length > self._save_over:
            self._save(data if self._saved_length else bytes(self._head + self._tail + data))
        half = MAX_OUTPUT_BYTES // 2
        room = half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: max(len(self._tail) - half, 0)]

    def _save(self, data: bytes) -> None:
        if self._file is None or self._saved_length >= MAX_SAVED_BYTES:
            return
        self._saved_length += len(data)
        if self._saved_length >= MAX_SAVED_BYTES:
            data += f"\n[Only the first {MAX_SAVED_BYTES >> 20} MiB were saved.]\n".encode()
        try:
            with self._file.open("ab") as file:
                file.write(data)
        except OSError:  # A part must not pass for the whole.
            self._file = None
