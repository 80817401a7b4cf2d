"""A step's tasks on another of the job's nodes, reached as `dibs exec` reaches it."""

import pickle
import sys
import time
from contextlib import suppress
from queue import SimpleQueue
from threading import Semaphore

from dibs.client import Client, Job
from dibs.slurm.step import Plan, in_background
from dibs_shared.errors import Conflict, DibsError
from dibs_shared.spec import JobSpec

_PIECE_BYTES = 1 << 19
_INPUT_PIECES_AHEAD = 4
_RETRY_SECONDS = 0.02


def _start(client: Client, task: str, spec: JobSpec) -> Job:
    """The script may get here before the other node has told of its own start."""
    try:
        return client.exec_spec(task, spec)
    except Conflict:
        while client.show(task).state in ("pending", "held"):
            time.sleep(_RETRY_SECONDS)
        return client.exec_spec(task, spec)


class RemoteTasks:
    def __init__(self, client: Client, task: str, plan: Plan) -> None:
        spec = client.specs([{"command": [sys.executable, "-P", "-m", "dibs.slurm.step"]}])[0]
        spec.takes_input = spec.split_stderr = True
        self._client, self._job = client, _start(client, task, spec)
        self._orders, self._room = SimpleQueue[Plan | bytes | int](), Semaphore(_INPUT_PIECES_AHEAD)
        self._orders.put(plan._replace(has_one_reader=False))
        in_background(self._send)

    def _send(self) -> None:
        offset = 0
        while True:
            data = pickle.dumps(order := self._orders.get())
            for start in range(0, len(data), _PIECE_BYTES):
                with suppress(DibsError):  # `wait` meets the same error, and tells of it.
                    self._client.send_input(self._job, offset + start, data[start : start + _PIECE_BYTES])
            offset += len(data)
            if isinstance(order, bytes):
                self._room.release()

    def feed(self, data: bytes) -> None:
        self._room.acquire()
        self._orders.put(data)

    def send_signal(self, number: int) -> None:
        self._orders.put(int(number))

    def wait(self) -> int:
        for chunk in self._client.output(self._job, follow=True):
            stream = sys.stderr.buffer if chunk.stderr else sys.stdout.buffer
            stream.write(chunk.data)
            stream.flush()
        ended = self._job.wait()
        if ended.reason not in (None, "exit"):
            print(f"srun: error: {ended.message}", file=sys.stderr)
        return 0 if ended.state == "succeeded" else ended.exit_code or 1
