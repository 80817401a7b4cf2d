"""A task's scratch folder and volumes: making them, keeping them to their sizes, and cleaning up."""

import math
import os
import stat
import time
from contextlib import suppress

from dibs_agent.cells.base import counters, descendants, read
from dibs_agent.shepherd.rights import Rights
from dibs_shared.link import Limits
from dibs_shared.units import format_size

TRASH = ".trash-"
_LOOK_SECONDS = 0.05
_WRITER_BYTES = 64 << 10
_WALK_SECONDS = 5.0


def scratch_path(root: str, cell: str) -> str:
    return f"{root}/scratch/{cell.removeprefix('dibs-')}"


def volume_path(root: str, uid: int, name: str) -> str:
    return f"{root}/volumes/{uid}/{os.path.basename(name)}"


def size_of(top: str) -> int:
    """Of the blocks in use. It follows no link and enters no other file system, and counts each file once."""
    blocks, seen, folders = 0, set(), [top]
    while folders:
        with suppress(OSError), os.scandir(folder := folders.pop()) as entries:
            device = os.lstat(folder).st_dev
            for entry in entries:
                with suppress(OSError):
                    found = entry.stat(follow_symlinks=False)
                    if found.st_dev != device or found.st_ino in seen:
                        continue
                    if stat.S_ISDIR(found.st_mode):
                        folders.append(entry.path)
                    elif found.st_nlink > 1:
                        seen.add(found.st_ino)
                    blocks += found.st_blocks
    return 512 * blocks


def _unlinked_files(pids: list[int]) -> dict[int, tuple[str, int]]:
    """Files that are open but have no name, as temporary files often are: where each was, and its size."""
    found = {}
    for pid in pids:
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as handles:
            for handle in handles:
                with suppress(OSError):
                    if (path := os.readlink(handle.path)).endswith(" (deleted)"):
                        found[handle.stat().st_ino] = path, 512 * handle.stat().st_blocks
    return found


def _bytes_written(pids: list[int]) -> int:
    total = 0
    for pid in pids:
        with suppress(OSError):
            total += counters(read(f"/proc/{pid}/io"), b"wchar:", b"write_bytes:")
    return total


def remove_tree(top: str) -> None:
    """Moves each folder up before emptying it. So depth is no trouble, and what is mounted, which cannot be
    moved, is never entered. It follows no link."""
    pending, stem = [top], f"{os.path.dirname(top)}/{TRASH}{os.urandom(6).hex()}"
    emptied: list[str] = []
    while pending:
        with suppress(OSError):
            path, moved = pending.pop(), f"{stem}-{len(emptied)}"
            if not stat.S_ISDIR(os.lstat(path).st_mode):
                os.unlink(path)
                continue
            try:
                os.rename(path, moved)
            except PermissionError:
                os.chmod(path, 0o700)
                os.rename(path, moved)
            if not stat.S_ISDIR(os.lstat(moved).st_mode):  # Its owner has swapped it. Here they no longer can.
                os.unlink(moved)
                continue
            emptied.append(moved)
            os.chmod(moved, 0o700)
            pending += [f"{moved}/{name}" for name in os.listdir(moved)]
    for folder in emptied:
        with suppress(OSError):
            os.rmdir(folder)


class Space:
    def __init__(self, root: str, cell: str, limits: Limits, rights: Rights) -> None:
        self._rights = rights
        self._root, self._scratch = root, scratch_path(root, cell) if limits.disk else None
        self._volumes = {name: volume_path(root, rights.uid, name) for name, _ in limits.volumes}
        self._limits = {
            volume_path(root, rights.uid, name): (size, f"volume {name}. Delete from it, or use a bigger one")
            for name, size in limits.volumes
        }
        if self._scratch:
            self._limits[self._scratch] = limits.disk, "--disk. Ask for more"
        self._made: list[str] = []
        self._allowed: dict[str, int] = {}
        self._walk_at = self._room = self._free_then = 0.0
        self.used, self._written, self.due_at = 0, 0, math.inf

    def prepare(self) -> dict[bytes, bytes]:
        """Returns the variables that name the folders."""
        if self._scratch:
            remove_tree(self._scratch)
        for path, (size, _) in self._limits.items():
            if not os.path.isdir(path):
                os.makedirs(path, 0o700)
                self._made.append(path)
            self._rights.hand_over(path, self._root)
            # A volume that is over its size may still be used to delete from.
            self._allowed[path] = max(size, size_of(path))
        self._written, self.due_at = _bytes_written([os.getpid()]), time.monotonic() + _LOOK_SECONDS
        variables = {f"DIBS_VOLUME_{name.upper().replace('-', '_')}": path for name, path in self._volumes.items()}
        variables |= {"TMPDIR": self._scratch} if self._scratch else {}
        return {name.encode(): os.fsencode(path) for name, path in variables.items()}

    def is_in_reach(self) -> bool:
        with self._rights.for_files():
            return all(map(os.path.isdir, self._limits))

    def check(self, now: float, last_time: bool = False) -> str:
        """What is over its size, if anything. Folders are walked only if the disk has lost enough for that."""
        disk = os.statvfs(self._root)
        free, problem = disk.f_bavail * disk.f_frsize, ""
        self._free_then, self.due_at = max(self._free_then, free), now + _LOOK_SECONDS
        if last_time or now >= self._walk_at or self._free_then - free > self._room:
            sizes, pids = {path: size_of(path) for path in self._allowed}, descendants(os.getpid())
            for name, size in _unlinked_files(pids).values():
                sizes |= {path: sizes[path] + size for path in sizes if name.startswith(f"{path}/")}
            # Of the tasks that share a volume, only one that is writing is to blame.
            before, self._written = self._written, _bytes_written([os.getpid(), *pids])
            spent = time.monotonic() - now
            self.used, self._free_then = sum(sizes.values()), free
            self._room = max(0, min(self._allowed[path] - size for path, size in sizes.items()))
            self._walk_at, self.due_at = now + max(_WALK_SECONDS, 100 * spent), now + max(_LOOK_SECONDS, 10 * spent)
            for path, size in sizes.items():
                excess = size - self._allowed[path]
                if excess > 0 and (path == self._scratch or self._written - before >= min(excess, _WRITER_BYTES)):
                    limit, what = self._limits[path]
                    problem = f"There is {format_size(size)} in the {format_size(limit)} of {what}."
        else:
            # It cannot use up its room faster than a disk takes data.
            self.due_at = now + min(
                _WALK_SECONDS, max(_LOOK_SECONDS, (self._room - self._free_then + free) / (4 << 30))
            )
        return problem

    def clean(self, started: bool) -> None:
        if self._scratch:
            remove_tree(self._scratch)
        for path in () if started else self._made:
            with suppress(OSError):
                os.rmdir(path)
