"""The `with` statement, for all that has a `close`."""

from collections.abc import Callable
from typing import Self


class Closing:
    __slots__ = ()
    close: Callable[..., None]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
