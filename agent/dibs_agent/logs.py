"""Reads tasks' output for the coordinator."""

import os

from dibs_agent.layout import log_path
from dibs_shared.link import Answer, Piece, Read
from dibs_shared.text import printable, to_bytes


def answer(root: str, request: Read) -> Answer:
    try:
        return Answer(request.request, [_read(root, piece) for piece in request.pieces])
    except OSError as error:
        return Answer(request.request, error=f"Cannot read {printable(os.fsdecode(error.filename))}: {error.strerror}.")


def _read(root: str, piece: Piece) -> bytes:
    path = (
        to_bytes(piece.path) if piece.path else log_path(root, piece.job, piece.position, piece.attempt, piece.stderr)
    )
    if not os.path.isfile(path):
        return b""  # Nothing printed yet, or deleted since, or a device.
    with open(path, "rb", buffering=0) as file:
        return os.pread(file.fileno(), piece.length, piece.offset)
