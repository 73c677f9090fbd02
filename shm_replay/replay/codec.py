"""Raw LZ4 blocks, as the core stores them."""

from shm_replay._core import native

compress, decompress = native.compress, native.decompress
