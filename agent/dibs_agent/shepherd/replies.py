"""Carries what an Executor's worker says. It is kept until the client asks for what follows, so none is lost."""

import os
from contextlib import suppress

from dibs_agent.layout import replies_path
from dibs_agent.shepherd.output import open_for_append
from dibs_shared.link import Answer, Collect

GONE = "The worker's replies are not here."
# Past this the worker has to wait for the client.
_KEPT_BYTES = 2 << 20
_READ_BYTES = 1 << 16
_OFFSET_BYTES = 8


class Replies:
    def __init__(self, path: str) -> None:
        self._path = path
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self._kept, self._offset = bytearray(), 0
        self._questions: list[Collect] = []

    @property
    def has_room(self) -> bool:
        return len(self._kept) < _KEPT_BYTES

    def pump(self) -> bool:
        """Returns whether there was anything to move."""
        try:
            self._kept += os.read(self.reader, _READ_BYTES)
        except BlockingIOError:
            return False
        return True

    def ask(self, question: Collect) -> None:
        self._questions.append(question)
        if 0 < (taken := question.offset - self._offset) <= len(self._kept):
            del self._kept[:taken]
            self._offset = question.offset

    def answers(self, is_over: bool = False) -> list[Answer]:
        """Only the newest question waits for more."""
        due, self._questions = self._questions, []
        if due and due[-1].offset == self._offset and not (self._kept or is_over):
            self._questions.append(due.pop())
        return [
            Answer(one.request, [bytes(self._kept[: one.length])])
            if self._kept and one.offset == self._offset
            else Answer(one.request, error=GONE)
            for one in due
        ]

    def close(self) -> None:
        """Leaves the rest in a file, which exists only if it is whole."""
        for _ in range(32):  # Bounded, since a process outside the task may have been handed the pipe.
            if not self.pump():
                break
        os.close(self.reader)
        os.close(self.writer)
        with suppress(OSError):
            with open(open_for_append(f"{self._path}.new", os.O_TRUNC, 0o600, 0o700), "wb") as file:
                file.write(self._offset.to_bytes(_OFFSET_BYTES) + self._kept)
                file.flush()
                os.fdatasync(file)
            os.replace(f"{self._path}.new", self._path)


def answer_from_file(root: str, question: Collect) -> Answer:
    """For a worker that has ended. No data means that the client has had all."""
    with suppress(OSError), open(replies_path(root, question.job, question.position, question.attempt), "rb") as file:
        if (taken := question.offset - int.from_bytes(file.read(_OFFSET_BYTES))) >= 0:
            file.seek(taken, os.SEEK_CUR)
            return Answer(question.request, [file.read(question.length)])
    return Answer(question.request, error=GONE)
