"""A file with no name, in memory. conda's Python has no os.memfd_create."""

import os

_CLOSE_ON_EXEC = 1


def create(name: bytes) -> int:
    import ctypes  # Most commands start sooner without it.

    handle: int = ctypes.CDLL(None, use_errno=True).memfd_create(name, _CLOSE_ON_EXEC)
    if handle < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return handle
