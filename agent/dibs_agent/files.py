"""What the agent does with tasks' files: reads output, erases it when it is old, and deletes volumes."""

import asyncio
import os
import socket
import time
from collections.abc import Collection
from contextlib import suppress

from msgspec import DecodeError, msgpack

from dibs_agent.shepherd import reading
from dibs_agent.shepherd.rights import rights_of
from dibs_agent.shepherd.space import remove_tree, volume_path
from dibs_agent.template import Template
from dibs_shared.link import Answer, DeleteVolume, Read
from dibs_shared.spec import parse_volume


async def read_output(root: str, template: Template, request: Read) -> Answer:
    if not any(piece.path for piece in request.pieces):
        return await asyncio.to_thread(reading.answer, root, request)
    loop, reply = asyncio.get_running_loop(), bytearray()
    try:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                template.fork(None, theirs)
            ours.setblocking(False)
            await loop.sock_sendall(ours, msgpack.encode(request))
            ours.shutdown(socket.SHUT_WR)
            while data := await loop.sock_recv(ours, 1 << 20):
                reply += data
        return msgpack.decode(reply, type=Answer)
    except (OSError, DecodeError):
        return Answer(request.request, error="The node could not read the --output file. Its file system may hang.")


def delete_volume(root: str, request: DeleteVolume) -> Answer:
    try:
        path = volume_path(root, rights_of(request.user, may_be_root=True).uid, parse_volume(request.name)[0])
    except OSError as error:
        return Answer(request.request, error=f"The node cannot find the volume: {error.strerror}. Use --forget.")
    remove_tree(path)
    return Answer(request.request, error=f"Some of {path} cannot be deleted." * os.path.exists(path))


def erase_old_output(root: str, kept_seconds: float, running: Collection[str]) -> None:
    """`running` has the JOB.POSITION.ATTEMPT of each task that may write more."""
    before = time.time() - kept_seconds
    for folder in os.listdir(f"{root}/logs"):
        with suppress(OSError), os.scandir(f"{root}/logs/{folder}") as files:
            for file in files:
                with suppress(OSError):
                    if file.name.removesuffix(".err") not in running and file.stat().st_mtime < before:
                        os.unlink(file.path)
