"""Where a personal cluster keeps its files."""

import os
import stat

from dibs_shared.errors import BadInput, Denied

LOCAL_DISK = "/var/tmp"
# SQLite's write-ahead log, locks and sockets are unsafe on these, or reach other hosts.
_SHARED_FILE_SYSTEMS = (
    *(b"nfs", b"cifs", b"smb", b"lustre", b"gpfs", b"ceph", b"beegfs", b"afs", b"panfs", b"wekafs"),
    *(b"pvfs2", b"ocfs2", b"gfs2", b"9p", b"virtiofs", b"vboxsf", b"fuse "),
    *(b"fuse." + name for name in (b"sshfs", b"gluster", b"ceph", b"juicefs", b"mfs", b"s3fs", b"rclone")),
)


class Home:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        self.path = os.path.realpath(os.path.expanduser(path or os.environ.get("DIBS_HOME") or f"{state}/dibs"))
        self.is_shared = _is_on_shared_file_system(self.path)
        self._private = f"{LOCAL_DISK}/dibs-{os.geteuid()}" if self.is_shared else f"{self.path}/cluster"
        # Each host has its own /var/tmp, and so its own cluster.
        self.folder = self._private + self.path if self.is_shared else self._private
        self.socket = f"{self.folder}/api.sock"
        self.log = f"{self.folder}/cluster.log"
        self.wanted = f"{self.folder}/wanted"  # Exists from `up` until `down`, and holds the agent's options.
        self.store = f"{self.folder}/store.db"
        self.settings = f"{self.folder}/coordinator.yaml"
        self.served_to_all = f"{self.folder}/shared"  # Exists if its last coordinator had a socket for all users.
        self.notice = f"{self.folder}/notice"  # What `submit` should warn of.
        self.last_error = f"{self.folder}/error"  # Why a service gave up.

    def lock(self, name: str) -> str:
        return f"{self.folder}/{name}.lock"

    def agent_folder(self, name: str | None, joined: bool = False) -> str:
        """A node of another cluster has one apart from this cluster's own."""
        return f"{self.folder}/{'node' if joined else 'agent'}{f'-{name}' * bool(name)}"

    def create(self) -> None:
        try:
            os.makedirs(self.path, 0o700, exist_ok=True)
            os.makedirs(self._private, 0o700, exist_ok=True)
            self.check_owner()
            os.chmod(self._private, 0o700)
            os.makedirs(self.folder, 0o700, exist_ok=True)
        except OSError as error:
            raise BadInput(
                f"Cannot make {error.filename}: {error.strerror}. Set DIBS_HOME to another folder."
            ) from None

    def check_owner(self) -> None:
        try:
            found = os.lstat(self._private)
        except (FileNotFoundError, NotADirectoryError):
            return
        except PermissionError:
            found = None
        if found is None or found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode):
            raise Denied(f"{self._private} is not a folder of yours. Set DIBS_HOME to one of your own.")


def _is_on_shared_file_system(path: str) -> bool:
    wanted, longest, kind = os.fsencode(path).replace(b" ", rb"\040") + b"/", 0, b""
    with open("/proc/self/mounts", "rb") as mounts:
        for line in mounts:
            _, mount_point, described = line.split(b" ", 2)
            if len(mount_point) >= longest and wanted.startswith(mount_point.rstrip(b"/") + b"/"):
                longest, kind = len(mount_point), described
    return kind.startswith(_SHARED_FILE_SYSTEMS)
