"""Who this node is, kept beside its journal so that a new host name does not make it a new node."""

import os
import socket
import stat
import uuid
from pathlib import Path

import msgspec

from dibs_shared.errors import BadInput, Conflict


class Identity(msgspec.Struct):
    name: str
    journal: str
    cluster: str | None = None
    offered: bytes = b""  # While it is joining: the coordinator's fingerprint, then the secret that it was sent.
    credential: str = ""  # A node's token, once it has joined.

    def save(self, root: Path) -> None:
        draft = root / "identity.new"
        with draft.open("wb") as file:
            file.write(msgspec.json.encode(self))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(root / "identity.json")


def claim_folder(root: Path) -> None:
    """Whoever could swap a part of it could make the agent read or delete anything."""
    root.mkdir(0o700, exist_ok=True)
    for folder in (root, *root.parents):
        found = folder.stat()
        is_guarded = not found.st_mode & 0o022 or (folder != root and found.st_mode & stat.S_ISVTX)
        if os.geteuid() == 0 and (found.st_uid or not is_guarded):
            raise BadInput(f"--folder: others than root can change {folder}, so root's agent cannot use {root}.")
    if (
        {*os.listdir(root)} - {"agent.lock", "identity.new", "lost+found"}
        and not (root / "shepherds").exists()
        and not (root / "identity.json").exists()
    ):
        raise BadInput(f"--folder: {root} holds other files. Name a new folder, such as {root}/dibs.")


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
