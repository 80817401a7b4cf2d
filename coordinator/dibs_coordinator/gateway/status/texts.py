"""The text by which jobs are found, kept in memory, since reading it from the store takes a hundred times as long."""

import asyncio

from dibs_coordinator.service.coordinator import Coordinator

MAX_JOBS_SEARCHED, MAX_BYTES_SEARCHED = 200_000, 500  # The latter of each job.
BLOCK = 500  # Jobs. Reading one takes a few milliseconds.


def folded(text: str) -> bytes:
    return text.casefold().encode(errors="replace")


class JobTexts:
    """A block has a line for each id. It may still have a job that has been erased."""

    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._blocks: dict[int, bytes] = {}
        self._reading: asyncio.Task[None] | None = None
        coordinator.on_update = self._forget

    def _forget(self, job: int) -> None:
        self._blocks.pop(job // BLOCK, None)

    def matching(self, block: int, words: list[bytes]) -> list[int]:
        text = self._text_of(block)
        if not all(word in text for word in words):
            return []
        return [id for id, line in enumerate(text.split(b"\n"), block * BLOCK) if all(word in line for word in words)]

    def read_ahead(self) -> None:
        """Once someone looks at the jobs, a search is likely."""
        self._reading = self._reading or asyncio.create_task(self._read_newest())

    async def _read_newest(self) -> None:
        newest = self._coordinator.store.next_job_id() // BLOCK
        for block in range(newest, -1, -1)[: MAX_JOBS_SEARCHED // BLOCK]:
            await asyncio.sleep(0.002)
            self._text_of(block)

    def _text_of(self, block: int) -> bytes:
        if text := self._blocks.get(block):
            return text
        self._coordinator.flush()
        store, first, lines = self._coordinator.store, block * BLOCK, [b""] * BLOCK
        query = "SELECT id, name, user, queue FROM jobs WHERE id >= ? AND id < ?"
        for id, *names in store.db.execute(query, (first, first + BLOCK)).fetchall():
            line = " ".join([*names, *(store.short_command(id) or ())])[:MAX_BYTES_SEARCHED]
            lines[id - first] = folded(line.replace("\n", " "))[:MAX_BYTES_SEARCHED]
        text = b"\n".join(lines)
        if first + BLOCK <= store.next_job_id():
            self._blocks[block] = text
            if len(self._blocks) > MAX_JOBS_SEARCHED // BLOCK + 1:
                del self._blocks[min(self._blocks)]
        return text
