"""Carries standard input to a task. A piece is confirmed once the pipe has it, which paces the sender."""

import os
import termios
from contextlib import suppress

from dibs_shared.link import Answer, Feed

CLOSED = "The task reads no more input."


class Input:
    def __init__(self, terminal: tuple[int, int] | None = None) -> None:
        self._is_terminal = terminal is not None
        self.reader, writer = map(os.dup, terminal[::-1]) if terminal else os.pipe()
        os.set_blocking(writer, False)
        self.writer: int | None = writer
        self.unsent = b""
        self._received = 0
        self._requests: list[int] = []

    def feed(self, message: Feed) -> None:
        self._requests.append(message.request)
        if self.writer is not None and message.window:
            with suppress(termios.error):
                termios.tcsetwinsize(self.writer, message.window)
        elif self._is_terminal and not message.data:
            self.unsent += b"\x04" * (self.writer is not None)
        elif self.writer is not None:
            fresh = message.data[max(0, self._received - message.offset) :]  # It may be a repeat.
            self.unsent += fresh
            self._received += len(fresh)
            if not message.data and not self.unsent:
                self.close()

    def pump(self) -> list[Answer]:
        if self.writer is not None and self.unsent:
            try:
                self.unsent = self.unsent[os.write(self.writer, self.unsent) :]
            except BlockingIOError:
                pass
            except OSError:
                self.close()
        requests, self._requests = ([], self._requests) if self.unsent else (self._requests, [])
        return [Answer(request, error=CLOSED if self.writer is None else "") for request in requests]

    def close(self) -> None:
        if self.writer is not None:
            os.close(self.writer)
        self.writer, self.unsent = None, b""
