"""A root shepherd takes on its task's user for each thing that it does on that user's behalf."""

import errno
import os
import pwd
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache

_AS_IT_IS = nullcontext()


class Rights:
    """The shepherd's own: it is not root, or the task is to be."""

    def __init__(self) -> None:
        self.uid = os.geteuid()

    def for_files(self) -> AbstractContextManager[None]:
        return _AS_IT_IS

    def for_spawn(self) -> AbstractContextManager[None]:
        return _AS_IT_IS

    def for_good(self) -> None:
        pass

    def hand_over(self, path: str, top: str) -> None:
        """Makes a file the user's, and lets them through the folders from `top` down to it."""


class UsersRights(Rights):
    def __init__(self, user: pwd.struct_passwd) -> None:
        self.uid, self._gid, self._groups = user.pw_uid, user.pw_gid, os.getgrouplist(user.pw_name, user.pw_gid)

    @contextmanager
    def _assumed(self, real_uid: int, real_gid: int) -> Iterator[None]:
        groups, gids = os.getgroups(), os.getresgid()
        try:
            os.setgroups(self._groups)
            os.setresgid(real_gid, self._gid, -1)
            os.setresuid(real_uid, self.uid, 0)
            yield
        finally:
            os.setresuid(0, 0, 0)
            os.setresgid(*gids)
            os.setgroups(groups)

    def for_files(self) -> AbstractContextManager[None]:
        """The real ids stay root's, so the user cannot signal the shepherd."""
        return self._assumed(-1, -1)

    def for_spawn(self) -> AbstractContextManager[None]:
        """An exec overwrites the saved ids with these, so the child has no way back. The shepherd has."""
        return self._assumed(self.uid, self._gid)

    def for_good(self) -> None:
        os.setgroups(self._groups)
        os.setgid(self._gid)
        os.setuid(self.uid)

    def hand_over(self, path: str, top: str) -> None:
        os.chown(path, self.uid, self._gid, follow_symlinks=False)
        while path != top and (path := os.path.dirname(path)).startswith(top):
            os.chmod(path, 0o711)


OWN = Rights()


def rights_of(user: str, may_be_root: bool) -> Rights:
    """Without root, the coordinator sends only its owner's tasks. The user database is asked once a minute."""
    return OWN if OWN.uid else _look_up(user, may_be_root, int(time.monotonic() // 60))


@lru_cache(maxsize=16)
def _look_up(user: str, may_be_root: bool, minute: int) -> Rights:
    try:
        entry = pwd.getpwnam(user)
    except KeyError:
        raise PermissionError(errno.EPERM, f"it has no user {user}") from None
    if entry.pw_uid == 0 and not may_be_root:
        raise PermissionError(errno.EPERM, f"{user} is root there, and the cluster does not allow that")
    return UsersRights(entry) if entry.pw_uid else OWN
