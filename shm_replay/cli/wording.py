"""What the commands share to word their output and their help."""

import os
import shutil


def output_width() -> int | None:
    """None for a pipe or a file, which get everything."""
    return shutil.get_terminal_size().columns if os.isatty(1) else None


def examples(*lines: str) -> str:
    """The end of a command's help. click does not wrap a paragraph that starts with a backspace."""
    return "\n  ".join(["\b\nExamples:", *lines])
