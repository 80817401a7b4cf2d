"""Lists of nodes, as in `n[01-03,7],m5`."""

import re
from itertools import groupby, product
from math import prod

from dibs.slurm.values import runs
from dibs_shared.errors import BadInput

_MAX_HOSTS = 100_000


def expand(text: str) -> list[str]:
    hosts: list[str] = []
    if not re.fullmatch(r"([^\[\]]|\[[0-9]{1,9}(-[0-9]{1,9})?(,[0-9]{1,9}(-[0-9]{1,9})?)*\])*", text):
        raise BadInput(f"{text!r} is not a list of nodes. Write it like n1,n2 or n[1-4,7].")
    for item in re.findall(r"(?:[^,\s\[]|\[[^\]]*\])+", text):
        choices = [_numbers(part) if odd % 2 else [part] for odd, part in enumerate(re.split(r"[\[\]]", item))]
        if len(hosts) + prod(map(len, choices)) > _MAX_HOSTS:
            raise BadInput(f"{text!r} names over {_MAX_HOSTS:,} nodes.")
        hosts += map("".join, product(*choices))
    return hosts


def _numbers(text: str) -> list[str]:
    numbers: list[str] = []
    for first, _, last in (part.partition("-") for part in text.split(",")):
        if not 0 <= int(last or first) - int(first) < _MAX_HOSTS - len(numbers):
            raise BadInput(f"[{text}] runs backwards, or names over {_MAX_HOSTS:,} nodes.")
        numbers += [str(number).zfill(len(first)) for number in range(int(first), int(last or first) + 1)]
    return numbers


def _split(host: str) -> tuple[str, str]:
    stem = host.rstrip("0123456789")
    return stem, host[len(stem) :]


def natural_order(host: str) -> tuple[str, int]:
    stem, digits = _split(host)
    return stem, int(digits or -1)


def compress(hosts: list[str]) -> str:
    """Keeps their order."""
    items = []
    for (stem, is_numbered), group in groupby(map(_split, hosts), lambda pair: (pair[0], bool(pair[1]))):
        numbers = [digits for _, digits in group]
        if not is_numbered or len(numbers) == 1:
            items += [stem + digits for digits in numbers]
            continue
        padding = max((len(digits) for digits in numbers if digits[0] == "0"), default=0)
        parts = numbers
        if all(str(int(digits)).zfill(padding) == digits for digits in numbers):
            ends = (dict.fromkeys((run[0], run[-1])) for run in runs(list(map(int, numbers))))
            parts = ["-".join(str(end).zfill(padding) for end in pair) for pair in ends]
        items.append(f"{stem}[{','.join(parts)}]")
    return ",".join(items)
