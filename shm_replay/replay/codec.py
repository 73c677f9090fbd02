"""Finding LZ4's two C functions, so that the core can call them without the GIL."""

import ctypes
import functools
import importlib.util

from shm_replay.errors import ReplayError


@functools.cache
def lz4_functions() -> tuple[int, int]:
    """The addresses of LZ4_compress_default and LZ4_decompress_safe. ctypes never unloads their library."""
    try:
        extension = importlib.util.find_spec("lz4.block._block")
    except ImportError:
        extension = None
    # The lz4 package holds the library or links to it. Should a build of it hide the symbols, the system's serves.
    for path in (extension.origin if extension else None, "liblz4.so.1"):
        try:
            library = ctypes.CDLL(path)
            functions = library.LZ4_compress_default, library.LZ4_decompress_safe
        except (OSError, AttributeError):
            continue
        compress, decompress = (ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions)
        return compress, decompress
    raise ReplayError('compress="lz4" needs the LZ4 library. Run `pip install lz4`, or install liblz4.')
