"""The Standard Workload Format of the Parallel Workloads Archive."""

import math
import re

from dibs.traces.pool import Log, LoggedJob
from dibs_shared.errors import BadInput

_FIELDS = 18
_LARGEST = 1e12
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_SIZE = re.compile(r"\s*[;#]*\s*(MaxProcs|MaxNodes)\s*:\s*(\d{1,12})\b", re.IGNORECASE)
# A line with this many numbers is meant as a job, whatever else is wrong with it.
_NUMBERS_IN_A_ROW = 5


def is_typical(line: str) -> bool:
    return line.lstrip().startswith(";") or ("|" not in line and _is_meant_as_a_job(line))


def _is_meant_as_a_job(line: str) -> bool:
    numbers = [bool(_NUMBER.fullmatch(word)) for word in re.findall(r'[^\s,;"]+', line)]
    return sum(numbers) >= _NUMBERS_IN_A_ROW or (len(numbers) > 1 and all(numbers))


def read(path: str, lines: list[str]) -> Log:
    jobs: list[LoggedJob] = []
    sizes: dict[str, int] = {}
    for number, line in enumerate(lines, 1):
        words = line.partition(";")[0].split()
        if not words or words[0].startswith("#") or not (jobs or _is_meant_as_a_job(line)):  # The last is a title.
            if size := _SIZE.match(line):
                sizes.setdefault(size[1].lower(), int(size[2]))
            continue
        try:
            jobs.append(_read_row(words, number))
        except BadInput as error:
            raise BadInput(f"{path}, line {number}: {error} Mend the row, or put ; before it.") from None
    return Log(jobs, sizes.get("maxprocs") or sizes.get("maxnodes"), needs_limits=True)


def _read_row(words: list[str], line: int) -> LoggedJob:
    if len(words) != _FIELDS:
        raise BadInput(f"a job has {_FIELDS} fields with blanks between them, but this has {len(words)}.")
    try:
        fields = list(map(float, words))
    except ValueError:
        fields = [math.nan]
    if not math.hypot(*fields) < _LARGEST:
        for place, word in enumerate(words, 1):
            if not (_NUMBER.fullmatch(word) and abs(float(word)) < _LARGEST):
                raise BadInput(f"field {place} is {word[:40]!r}, and should be a number, or -1 if it is not known.")
    id, at, _, runs, given_cpus, _, _, asked_cpus, limit, _, _, user, *_ = fields
    if at < 0:
        raise BadInput("it has no submit time, which is field 2.")
    cpus = math.ceil(asked_cpus if asked_cpus > 0 else max(0, given_cpus))
    who = f"user{user:.0f}" if user >= 0 else "unknown"
    return LoggedJob(at, int(id), f"{id:.0f}", who, max(0, runs), max(0, limit), cpus, line)
