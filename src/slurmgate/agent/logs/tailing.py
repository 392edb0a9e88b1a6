"""Following a log as it grows."""

from __future__ import annotations

import os

from .windows import CHUNK_BYTES, Slider

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import BinaryIO

    from .skimming import Skimmer
    from .windows import Window


class Tail:
    """Of a file that is only ever appended to, as the agent's logs are."""

    def __init__(self, path: str, skimmer: Skimmer | None = None, start: int = 0) -> None:
        self.path = path
        self._skimmer = skimmer
        self._start_at(start)

    def windows(self, final: bool = False) -> Iterator[Window]:
        """What the file has gained. Unless `final`, an unfinished last line gets one more call to finish."""
        try:
            file = open(self.path, "rb", buffering=0)  # noqa: SIM115
        except FileNotFoundError:
            return
        with file:
            yield from self._gained(file, final)

    def _start_at(self, offset: int) -> None:
        self._offset = offset
        self._slider = Slider(self._skimmer)
        self._held_back = False

    def _read(self, file: BinaryIO, size: int) -> bytes:
        data = os.pread(file.fileno(), min(CHUNK_BYTES, size - self._offset), self._offset)
        self._offset += len(data)
        return data

    def _gained(self, file: BinaryIO, final: bool) -> Iterator[Window]:
        def line_feeds() -> int:
            return sum(chunk.count(b"\n") for chunk in chunks(file, 0, self._offset))

        size, began, waited = os.fstat(file.fileno()).st_size, self._offset, self._held_back
        while self._offset < size and (data := self._read(file, size)):
            self._slider.add(data)
            waited = waited and b"\n" not in data and b"\r" not in data
            if self._offset < size:
                yield self._slider.so_far(line_feeds)
        if self._offset > began or waited:
            self._held_back = self._slider.ends_in_a_line and not (final or waited)
            yield (self._slider.whole_lines if self._held_back else self._slider.everything)(line_feeds)


def chunks(file: BinaryIO, start: int, end: int) -> Iterator[bytes]:
    for at in range(start, end, CHUNK_BYTES):
        yield os.pread(file.fileno(), min(CHUNK_BYTES, end - at), at)
