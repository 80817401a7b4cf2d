"""`posix_spawn` into a new session. Pythons that are built for old C libraries, as conda's are, lack that flag."""

import ctypes
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dibs_agent.shepherd.namespaces import libc

_SET_SIGNALS_DEFAULT, _SET_SESSION = 0x04, 0x80
_Opaque = ctypes.c_uint64 * 64  # Room for any of the C library's three structures.
Actions = Sequence[tuple[Any, ...]]


def spawn(arguments: list[bytes], variables: Mapping[bytes, bytes], actions: Actions, signals: Iterable[int]) -> int:
    """Returns the process's id. The `signals` get their default handling back."""
    try:
        return os.posix_spawnp(arguments[0], arguments, variables, file_actions=actions, setsid=True, setsigdef=signals)
    except NotImplementedError:
        return spawn_through_libc(arguments, variables, actions, signals)


def spawn_through_libc(
    arguments: list[bytes], variables: Mapping[bytes, bytes], actions: Actions, signals: Iterable[int]
) -> int:
    attributes, files, defaults, pid = _Opaque(), _Opaque(), _Opaque(), ctypes.c_int()
    libc.posix_spawnattr_init(attributes)
    libc.posix_spawn_file_actions_init(files)
    try:
        for number in signals:
            libc.sigaddset(defaults, number)
        _check(libc.posix_spawnattr_setsigdefault(attributes, defaults))
        _check(libc.posix_spawnattr_setflags(attributes, _SET_SIGNALS_DEFAULT | _SET_SESSION))
        for kind, handle, *rest in actions:
            if kind == os.POSIX_SPAWN_OPEN:
                _check(libc.posix_spawn_file_actions_addopen(files, handle, os.fsencode(rest[0]), *rest[1:]))
            else:
                assert kind == os.POSIX_SPAWN_DUP2
                _check(libc.posix_spawn_file_actions_adddup2(files, handle, *rest))
        environment = _strings([name + b"=" + value for name, value in variables.items()])
        _check(libc.posix_spawnp(ctypes.byref(pid), arguments[0], files, attributes, _strings(arguments), environment))
    finally:
        libc.posix_spawn_file_actions_destroy(files)
        libc.posix_spawnattr_destroy(attributes)
    return pid.value


def _strings(strings: list[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * (len(strings) + 1))(*strings)


def _check(error: int) -> None:
    if error:
        raise OSError(error, os.strerror(error))
