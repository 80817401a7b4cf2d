"""Who a caller is, and whose jobs they may touch. docs/security.md has the rules."""

import grp
import os
import pwd
import time
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from dibs_coordinator.core.model import Job
from dibs_shared.errors import Denied
from dibs_shared.services import CoordinatorSettings


class Caller(NamedTuple):
    kind: str  # A token's kind; "user" on a local socket.
    name: str
    is_admin: bool = False
    token: int | None = None  # None on a local socket.

    def check_owns(self, job: Job) -> None:
        if not self.is_admin and job.ask.user != self.name:
            raise Denied(f"Job {job.id} is {job.ask.user}'s. Only they and the admins may do that.")


def _minute() -> int:
    """The user database may be on the network, so its answers are kept this long."""
    return int(time.monotonic() // 60)


@lru_cache(maxsize=4096)
def _name_of(uid: int, minute: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


@lru_cache(maxsize=4096)
def _is_in_group(user: str, group: str, minute: int) -> bool:
    with suppress(KeyError):
        return grp.getgrnam(group).gr_gid in os.getgrouplist(user, pwd.getpwnam(user).pw_gid)
    return False


def is_in_group(user: str, group: str) -> bool:
    return _is_in_group(user, group, _minute())


class Access:
    def __init__(self, settings: CoordinatorSettings) -> None:
        self.owner, self._is_shared = _name_of(os.geteuid(), 0), settings.socket is not None
        self._admins = {"root", self.owner, *settings.admins}
        self._groups = [name[1:] for name in settings.admins if name.startswith("@")]
        self.allows_root = settings.allow_root or (os.geteuid() == 0 and not self._is_shared)

    def user(self, name: str, token: int | None = None) -> Caller:
        is_admin = name in self._admins or any(is_in_group(name, group) for group in self._groups)
        return Caller("user", name, is_admin, token)

    def local_user(self, uid: int) -> Caller:
        if uid != os.geteuid() and not self._is_shared:
            raise Denied(f"This is the personal cluster of {self.owner}. Unset DIBS_HOME and DIBS_URL to use your own.")
        return self.user(_name_of(uid, _minute()))
