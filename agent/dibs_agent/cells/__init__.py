"""Confinement. Each shepherd has one *cell*, which holds one task at a time."""

from dibs_agent.cells.affinity import AffinityCell
from dibs_agent.cells.cgroups import V1Cell, V2Cell
from dibs_agent.cells.guest import GuestCell

AnyCell = V2Cell | V1Cell | AffinityCell | GuestCell

__all__ = ["AffinityCell", "AnyCell", "GuestCell", "V1Cell", "V2Cell"]
