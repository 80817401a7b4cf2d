"""Runs one command. Workflow tools poll these, so each loads only its own module, and none loads click."""

import os
import sys
from contextlib import suppress
from typing import NoReturn

from dibs.slurm.parsing import Refusal
from dibs_shared.errors import DibsError
from dibs_shared.text import printable

COMMANDS = {
    "sbatch": "Submit a script.",
    "srun": "Run a step inside a job, or else a job.",
    "squeue": "List the unfinished jobs.",
    "sacct": "List jobs, with how they ended.",
    "scancel": "Cancel jobs, or signal them.",
    "sinfo": "List the partitions and nodes.",
    "scontrol": "Show, hold, release or requeue.",
}


def main(name: str, words: list[str]) -> NoReturn:
    __import__(module := f"dibs.slurm.{name}")
    sys.stdout.reconfigure(errors="surrogateescape")  # type: ignore[union-attr]
    try:
        status = sys.modules[module].main(words)
        sys.stdout.flush()
    except DibsError as error:
        bare = isinstance(error, Refusal) and error.is_bare
        if str(error):
            print(f"{'' if bare else f'{name}: error: '}{printable(str(error))}", file=sys.stderr)
        status = error.status if isinstance(error, Refusal) else 1
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        status = 141
    except OSError as error:
        print(f"{name}: error: {error.filename or 'Cannot go on'}: {error.strerror or error}.", file=sys.stderr)
        status = 1
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(status)  # Tearing the interpreter down would add a tenth to the command's time.
