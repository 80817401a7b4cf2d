"""Who this node is, kept beside its journal so that a new host name does not make it a new node."""

import os
import socket
import uuid
from pathlib import Path

import msgspec

from dibs_shared.errors import Conflict


class Identity(msgspec.Struct):
    name: str
    journal: str
    cluster: str | None = None
    secret: bytes = b""
    credential: str = ""  # A node's token, once it has joined.

    def save(self, root: Path) -> None:
        draft = root / "identity.new"
        with draft.open("wb") as file:
            file.write(msgspec.json.encode(self))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(root / "identity.json")


def load(root: Path, name: str | None) -> Identity:
    path = root / "identity.json"
    if not path.exists():
        Identity(name or socket.gethostname().partition(".")[0], uuid.uuid4().hex).save(root)
    try:
        found = msgspec.json.decode(path.read_bytes(), type=Identity)
    except msgspec.DecodeError as error:
        raise Conflict(f"{path} is damaged ({error}). Delete it; tasks in doubt then end as node-lost.") from None
    if name not in (None, found.name) and (found.cluster or found.credential):
        raise Conflict(f"{root} is the folder of the node {found.name}. Drop --name, or give another --folder.")
    return msgspec.structs.replace(found, name=name or found.name)
