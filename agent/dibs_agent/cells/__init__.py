"""Confinement. Each shepherd has one *cell*, which holds one task at a time."""

from dibs_agent.cells.affinity import AffinityCell
from dibs_agent.cells.cgroups import V1Cell, V2Cell

AnyCell = V2Cell | V1Cell | AffinityCell

__all__ = ["AffinityCell", "AnyCell", "V1Cell", "V2Cell"]
