"""Arrays in the memory of ones that nobody refers to any more. For large ones, page faults cost more than copying."""

from shm_replay._core import native

empty, join = native.empty, native.join
