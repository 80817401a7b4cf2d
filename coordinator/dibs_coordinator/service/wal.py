"""SQLite's write-ahead log. SQLite takes damage in it for its end, and drops all later commits in silence."""

import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path

from dibs_shared.errors import StoreFailure

_HEADER_BYTES, _FRAME_HEADER_BYTES, _PAGE_BYTES = 32, 24, 4096
_USUAL_BYTES = 4 << 20  # What SQLite fills before it starts again from the top.


class WriteAheadLog:
    def __init__(self, store: Path) -> None:
        """Call it before SQLite opens the store."""
        self._store, self._path, self._kept = store, Path(f"{store}-wal"), Path(f"{store}-wal.damaged")
        self._refuse_if_kept()
        data = self._path.read_bytes() if self._path.exists() else b""
        salt = data[16:24]
        starts = range(_HEADER_BYTES, len(data), _FRAME_HEADER_BYTES + _PAGE_BYTES)
        commits = [
            number
            for number, at in enumerate(starts, 1)
            if data[at + 8 : at + 16] == salt and any(data[at + 4 : at + 8])
        ]
        # A crash may tear the last commit, which nobody was told of. All before it were whole.
        self._whole_frames = commits[-2] if len(commits) > 1 else 0

    def check(self, db: sqlite3.Connection) -> None:
        frames = db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()[1]
        if max(0, frames) < self._whole_frames:  # SQLite 3.34 says -1 for a new store.
            shutil.copy(self._path, self._kept)
            self._refuse_if_kept()

    def _refuse_if_kept(self) -> None:
        if self._kept.exists():
            raise StoreFailure(
                f"The log of the store {self._store} is damaged, and its latest changes are lost. It is kept as "
                f"{self._kept}. Delete that file to go on without them; jobs that had started may then run again."
            )

    def grow(self) -> None:
        """Syncing a write is a quarter faster where it does not lengthen the file. SQLite ignores zeros."""
        with suppress(OSError), self._path.open("ab") as log:
            log.write(bytes(max(0, _USUAL_BYTES - log.tell())))
