"""Where a shepherd works."""

from msgspec import Struct

from dibs_agent.cells import AnyCell


class Site(Struct):
    root: str
    folder: str
    node: str
    cell: AnyCell
    devices: dict[str, str] = {}  # Each GPU's, if it can be hidden from tasks that were not given it.
    bridge: str | None = None
    host: int = 0  # For `dibs exec`: the shepherd of the task that it joins.
    kills_file: str = ""  # A byte for each memory kill in the cell that was a guest's, not its own task's.

    @property
    def stop_file(self) -> str:
        return f"{self.folder}/stop.json"

    @property
    def script_file(self) -> str:
        return f"{self.folder}/script"

    @property
    def lock_file(self) -> str:
        """The processes of a task with a script may lock it and write to it."""
        return f"{self.folder}/task.lock"
