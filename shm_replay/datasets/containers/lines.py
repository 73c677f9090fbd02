"""The numbered lines of a text file, as often as they are wanted."""

import codecs
import io
from collections.abc import Iterator
from typing import IO

from shm_replay.errors import InvalidInput

LONGEST_LINE = 1 << 26
_ENCODINGS = {  # UTF-32's marks first, because one begins as UTF-16's does
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def encoding_of(start: bytes) -> str | None:
    """None if these first bytes of a file are not text."""
    for mark, encoding in _ENCODINGS.items():
        if start.startswith(mark):
            return encoding
    return None if b"\0" in start else "utf-8-sig"


class TextFile:
    def __init__(self, file: IO[bytes], path: str, encoding: str) -> None:
        self.path, self._file, self._encoding = path, file, encoding
        self.size = file.seek(0, io.SEEK_END)

    def _opened(self) -> IO[str]:
        # Its own file object, so that an abandoned pass cannot close ours. Other encodings differ only in words.
        text = open(self._file.fileno(), encoding=self._encoding, errors="replace", closefd=False)  # noqa: SIM115
        text.seek(0)
        return text

    def start(self) -> str:
        with self._opened() as text:
            return text.read(1 << 16)

    def lines(self) -> Iterator[tuple[int, str]]:
        """One pass at a time, for all share the descriptor's position."""
        with self._opened() as text:
            for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), 1):
                if len(line) == LONGEST_LINE:
                    raise InvalidInput(f"{self.path}, line {number} is over 64 MB long. Keep such rows in an .npz.")
                yield number, line.rstrip("\n").strip("\ufeff\x1a")
