"""Reads tasks' output for the coordinator."""

import os
import signal
import socket
import stat

from msgspec import msgpack

from dibs_agent.layout import log_path
from dibs_agent.shepherd.rights import rights_of
from dibs_shared.link import Answer, Piece, Read
from dibs_shared.text import printable, to_bytes

_LONGEST_SECONDS = 60


def answer(root: str, request: Read) -> Answer:
    try:
        return Answer(request.request, [_read(root, piece) for piece in request.pieces])
    except OSError as error:
        path = printable(os.fsdecode(error.filename or "the output"))[:1000]
        return Answer(request.request, error=f"Cannot read {path}: {error.strerror}.")


def answer_as_user(agent: socket.socket) -> None:
    """In a process of its own, for --output files: they are the user's to point anywhere, and may hang."""
    signal.alarm(_LONGEST_SECONDS)
    with agent.makefile("rb") as stream:
        request = msgpack.decode(stream.read(), type=Read)
    try:
        rights_of(request.user, may_be_root=True).for_good()
        reply = answer("", request)
    except OSError as error:
        reply = Answer(request.request, error=f"The node cannot read the output: {error.strerror}.")
    agent.sendall(msgpack.encode(reply))


def _read(root: str, piece: Piece) -> bytes:
    path = (
        to_bytes(piece.path) if piece.path else log_path(root, piece.job, piece.position, piece.attempt, piece.stderr)
    )
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return b""
        with open(path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), piece.length, piece.offset)
    except (FileNotFoundError, NotADirectoryError):
        return b""  # Nothing printed yet, or deleted since.
