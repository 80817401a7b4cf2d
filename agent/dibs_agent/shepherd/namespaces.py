"""Namespaces that a shepherd steps into for a spawn: one that hides GPUs, and one with its own network."""

import ctypes
import errno
import os
import subprocess
import sys

MOUNTS, NETWORK = 0x20000, 0x40000000
_NAMES = {MOUNTS: "mnt", NETWORK: "net"}
_NODEV, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 4, 32, 4096, 16384, 1 << 19
libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def enter(handle: int, kind: int) -> None:
    _check(libc.setns(handle, kind))


def of(pid: int | str, kind: int) -> int:
    return os.open(f"/proc/{pid}/ns/{_NAMES[kind]}", os.O_RDONLY)


def can_make() -> bool:
    """Whether this process has the right to. Entering the one that it is in changes nothing."""
    try:
        with open("/proc/self/ns/net") as own:
            enter(own.fileno(), NETWORK)
    except OSError:
        return False
    return True


def _mount(source: bytes | None, target: bytes, flags: int) -> None:
    _check(libc.mount(source, target, None, ctypes.c_ulong(flags), None))


class Namespaces:
    def __init__(self) -> None:
        self._own: dict[int, int] = {}
        self._hidden: tuple[str, ...] = ()
        self._network: int | None = None

    def _home(self, kind: int) -> int:
        return self._own.get(kind) or self._own.setdefault(kind, of("self", kind))

    def hide(self, devices: tuple[str, ...]) -> None:
        """From now on these devices cannot be opened, even by root. It changes the working folder."""
        if devices != self._hidden:
            enter(self._home(MOUNTS), MOUNTS)
            self._hidden = ()
            if devices:
                _check(libc.unshare(MOUNTS))
                self._hidden = ("",)  # Until it is whole, it is to be made again.
                _mount(None, b"/", _RECURSIVE | _SLAVE)  # Later mounts of the machine still arrive.
                for device in map(os.fsencode, filter(os.path.exists, devices)):
                    _mount(device, device, _BIND)
                    _mount(None, device, _REMOUNT | _BIND | _NODEV)
            self._hidden = devices

    def make_network(self, pool: str) -> str:
        """Returns its address."""
        home = self._home(NETWORK)
        _check(libc.unshare(NETWORK))
        try:
            self._network = of("self", NETWORK)
        finally:
            enter(home, NETWORK)
        return run_bridge("attach", pool, self._network)

    def share_network(self, pid: int) -> None:
        self._home(NETWORK)
        self._network = of(pid, NETWORK)

    def enter_network(self) -> None:
        if self._network is not None:
            enter(self._network, NETWORK)

    def drop_network(self) -> None:
        """It then lasts as long as the task does."""
        if self._network is not None:
            enter(self._home(NETWORK), NETWORK)
            os.close(self._network)
            self._network = None


def run_bridge(verb: str, pool: str, *handles: int) -> str:
    command = [sys.executable, "-P", "-m", "dibs_agent.bridge", verb, pool, *map(str, handles)]
    # The process's own environment has the last task's PATH.
    done = subprocess.run(command, capture_output=True, text=True, pass_fds=handles, cwd="/", env=os.environ)
    if done.returncode:
        raise OSError(errno.EIO, (done.stderr.strip().splitlines() or ["it was killed"])[-1])
    return done.stdout.strip()
