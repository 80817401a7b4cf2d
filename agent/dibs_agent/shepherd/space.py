"""A task's scratch folder and volumes: making them, keeping them to their sizes, and cleaning up."""

import math
import os
import shutil
import stat
import time
from contextlib import suppress

from dibs_shared.link import Limits
from dibs_shared.units import format_size

_LOOK_SECONDS = 0.05
_WALK_SECONDS = 5.0


def scratch_path(root: str, cell: str) -> str:
    return f"{root}/scratch/{cell.removeprefix('dibs-')}"


def volume_path(root: str, name: str) -> str:
    return f"{root}/volumes/{os.geteuid()}/{os.path.basename(name)}"


def size_of(top: str) -> int:
    """Of the blocks in use. It follows no link, and counts a file with several names once."""
    blocks, seen, folders = 0, set(), [top]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    found = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(found.st_mode):
                        folders.append(entry.path)
                    elif found.st_nlink > 1:
                        if found.st_ino in seen:
                            continue
                        seen.add(found.st_ino)
                    blocks += found.st_blocks
    return 512 * blocks


def remove_tree(top: str) -> None:
    """It follows no link, and is not stopped by folders that the task made read-only."""
    if os.path.islink(top):
        os.unlink(top)
    shutil.rmtree(top, ignore_errors=True)
    folders = [top] * os.path.isdir(top)
    for folder in folders:
        with suppress(OSError):
            os.chmod(folder, 0o700)
            folders += [entry.path for entry in os.scandir(folder) if entry.is_dir(follow_symlinks=False)]
    if folders:
        shutil.rmtree(top, ignore_errors=True)


class Space:
    def __init__(self, root: str, cell: str, limits: Limits) -> None:
        self._root, self._scratch = root, scratch_path(root, cell) if limits.disk else None
        self._volumes = {name: volume_path(root, name) for name, _ in limits.volumes}
        self._limits = {volume_path(root, name): (size, f"volume {name}") for name, size in limits.volumes}
        if self._scratch:
            self._limits[self._scratch] = limits.disk, "--disk"
        self._made: list[str] = []
        self._allowed: dict[str, int] = {}
        self._walk_at = self._room = self._free_then = 0.0
        self.used, self.due_at = 0, math.inf

    def prepare(self) -> dict[bytes, bytes]:
        """Returns the variables that name the folders."""
        if self._scratch:
            remove_tree(self._scratch)
        for path, (size, _) in self._limits.items():
            if not os.path.isdir(path):
                os.makedirs(path, 0o700)
                self._made.append(path)
            # A volume that is over its size may still be used to delete from.
            self._allowed[path] = max(size, size_of(path))
        self.due_at = time.monotonic() + _LOOK_SECONDS
        variables = {f"DIBS_VOLUME_{name.upper().replace('-', '_')}": path for name, path in self._volumes.items()}
        variables |= {"TMPDIR": self._scratch} if self._scratch else {}
        return {name.encode(): os.fsencode(path) for name, path in variables.items()}

    def check(self, now: float, last_time: bool = False) -> str:
        """What is over its size, if anything. Folders are walked only if the disk has lost enough for that."""
        disk = os.statvfs(self._root)
        free, problem = disk.f_bavail * disk.f_frsize, ""
        self._free_then, self.due_at = max(self._free_then, free), now + _LOOK_SECONDS
        if last_time or now >= self._walk_at or self._free_then - free > self._room:
            sizes = {path: size_of(path) for path in self._allowed}
            spent = time.monotonic() - now
            self.used, self._free_then = sum(sizes.values()), free
            self._room = min(self._allowed[path] - size for path, size in sizes.items())
            self._walk_at, self.due_at = now + max(_WALK_SECONDS, 100 * spent), now + max(_LOOK_SECONDS, 10 * spent)
            for path, size in sizes.items():
                if size > self._allowed[path]:
                    limit, what = self._limits[path]
                    problem = f"It wrote {format_size(size)}, past the {format_size(limit)} of {what}. Ask for more."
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
