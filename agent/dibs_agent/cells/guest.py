"""For `dibs exec`: its processes go into another task's cgroups, which stay that task's to limit and remove."""

from dibs_agent.cells.affinity import AffinityCell
from dibs_agent.cells.cgroups import V1Cell, V2Cell


class GuestCell(AffinityCell):
    host: V2Cell | V1Cell

    def move_in(self) -> None:
        super().move_in()
        self.host.move_in()

    def enter(self) -> None:
        self.host.enter()

    def memory_kills(self) -> int:
        return self.host.memory_kills()

    def leave(self) -> None:
        self.host.leave()
