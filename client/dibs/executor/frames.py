"""What the streams between an Executor and a worker hold."""

import struct
import sys
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import cloudpickle

from dibs_shared import VERSION
from dibs_shared.errors import TooLarge

MAX_PICKLE_BYTES = 1 << 30
# Pickled functions are bytecode, which only the same version of Python can run.
GREETING = f"Python {sys.version_info.major}.{sys.version_info.minor} with dibs {VERSION}".encode()
# A worker gives back the calls that wait behind one that has run for this long.
SLOW_SECONDS = 0.3
_HEAD = struct.Struct("<BQfI")
HEAD_BYTES = _HEAD.size


class Kind(IntEnum):
    HELLO = 1  # A worker's first word.
    SETUP = 2
    FUNCTION = 3  # For the calls that follow.
    CALL = 4
    RESULT = 5
    RAISED = 6
    RETURNED = 7  # That call has not started, and never will here.
    LEAVE = 8  # From a worker: nor will any other that it has not answered.


class Frame(NamedTuple):
    kind: int
    call: int
    seconds: float
    body: bytearray


def pack(kind: Kind, body: bytes = b"", call: int = 0, seconds: float = 0) -> bytes:
    return _HEAD.pack(kind, call, seconds, len(body)) + body


def take(inbox: bytearray) -> Iterator[Frame]:
    """Removes the whole frames."""
    while len(inbox) >= HEAD_BYTES:
        kind, call, seconds, length = _HEAD.unpack_from(inbox)
        if len(inbox) < (stop := HEAD_BYTES + length):
            return
        body = inbox[HEAD_BYTES:stop]
        del inbox[:stop]
        yield Frame(kind, call, seconds, body)


def pickled(value: object, what: str) -> bytes:
    try:
        data: bytes = cloudpickle.dumps(value)
    except Exception as error:
        error.add_note(f"dibs could not pickle {what}.")
        raise
    if len(data) > MAX_PICKLE_BYTES:
        raise TooLarge(f"Pickled, {what} would pass the limit of {MAX_PICKLE_BYTES >> 30} GiB. Use a file.")
    return data
