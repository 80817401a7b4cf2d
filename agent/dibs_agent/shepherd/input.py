"""Carries standard input to a task. A piece is confirmed once the pipe has it, which paces the sender."""

import os

from dibs_shared.link import Answer, Feed

CLOSED = "The task reads no more input."


class Input:
    def __init__(self) -> None:
        self.reader, writer = os.pipe()
        os.set_blocking(writer, False)
        self.writer: int | None = writer
        self.unsent = b""
        self._received = 0
        self._request: int | None = None

    def feed(self, message: Feed) -> None:
        self._request = message.request
        if self.writer is not None:
            fresh = message.data[max(0, self._received - message.offset) :]  # It may be a repeat.
            self.unsent += fresh
            self._received += len(fresh)
            if not message.data and not self.unsent:
                self.close()

    def pump(self) -> Answer | None:
        if self.writer is not None and self.unsent:
            try:
                self.unsent = self.unsent[os.write(self.writer, self.unsent) :]
            except BlockingIOError:
                pass
            except BrokenPipeError:
                self.close()
        if self._request is None or self.unsent:
            return None
        request, self._request = self._request, None
        return Answer(request, error=CLOSED if self.writer is None else "")

    def close(self) -> None:
        if self.writer is not None:
            os.close(self.writer)
        self.writer, self.unsent = None, b""
