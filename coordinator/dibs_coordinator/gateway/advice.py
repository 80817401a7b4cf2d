"""Where a job's request was far from what it used."""

from collections.abc import Iterator

from dibs_coordinator.core.model import Shape
from dibs_shared.api import AttemptInfo, State
from dibs_shared.units import count_of, format_duration, format_size

_FAR = 4
_SLACK_BYTES = 256 << 20
_LONG_ENOUGH_SECONDS = 1.0
_IDLE_SECONDS = 10


def about(shape: Shape, attempts: list[AttemptInfo]) -> Iterator[str]:
    done = [one for one in attempts if one.state is State.SUCCEEDED and one.started_at and one.ended_at]
    peak = max((one.peak_mem or 0 for one in done), default=0)
    if peak and shape.mem > _FAR * peak + _SLACK_BYTES:
        yield f"It reserved {format_size(shape.mem)} of memory and used {format_size(peak)}. Lower --mem."
    elif peak > 4 * _SLACK_BYTES and not shape.mem:
        yield f"It used {format_size(peak)} of memory and reserved none. With --mem it is safe from others."
    spans = [(one.cpu_seconds or 0, (one.ended_at or 0) - (one.started_at or 0)) for one in done]
    busiest = max((cpu / wall for cpu, wall in spans if wall >= _LONG_ENOUGH_SECONDS), default=None)
    if busiest is not None and shape.millicpus > max(1000, _FAR * 1000 * busiest):
        yield f"It asked for {count_of(shape.millicpus / 1000, 'CPU')} and used {busiest:.1f}. Lower --cpus."
    idle = max((one.used.gpu_idle_seconds or 0 for one in attempts if one.used), default=0)
    if idle >= _IDLE_SECONDS:
        yield f"Its GPUs have been idle for {format_duration(round(idle))}."
