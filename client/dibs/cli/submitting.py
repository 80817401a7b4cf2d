"""`dibs submit` and `dibs run`."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

import click

from dibs.cli import params as cli_params
from dibs.cli.main import complain
from dibs.client import Client, Job
from dibs_shared.api import State
from dibs_shared.errors import BadInput, DibsError, Unreachable
from dibs_shared.spec import OPTIONS, JobSpec

_EXPLAIN_WAIT_AFTER_SECONDS = 1.0


def job_command(function: Callable[..., int | None]) -> click.Command:
    params = cli_params.params_for(OPTIONS, list(OPTIONS)[1:])
    params.append(click.Option(["-f", "--file"], metavar="JOB.yaml", help="A job file. Options override it."))
    params.append(click.Argument(["command"], nargs=-1, type=click.UNPROCESSED, metavar="-- CMD..."))
    return click.command(params=params, context_settings={"allow_interspersed_args": False})(function)


def _specs(client: Client, file: str | None, options: dict[str, Any]) -> list[JobSpec]:
    given = cli_params.given(options)
    if file is None and "each" not in given:
        return client.specs([given])
    from dibs import jobfile

    if "each" in given:
        given["each"] = jobfile.read_lines(given["each"])
    jobs = [{}] if file is None else jobfile.read_jobs(file)
    try:
        return client.specs(job | given | _joined_variables(job, given) for job in jobs)
    except BadInput as error:
        raise BadInput(f"{file}: {error}" if file else error) from None


def _joined_variables(job: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    if "env" not in job or "env" not in given:
        return {}
    own = job["env"]
    pairs = [f"{k}={v}" for k, v in own.items()] if isinstance(own, dict) else [own] if isinstance(own, str) else own
    return {"env": [*pairs, *given["env"]]}


@job_command
def submit(file: str | None, as_json: bool, dry_run: bool, **options: Any) -> None:
    """Queue a job and print its id.

    \b
    Examples:
      dibs submit --cpus 4 --mem 8G --time 2h -- python fit.py
      dibs submit --array 1-100 -- ./simulate --seed {}
      dibs submit -f job.yaml
    """
    client = Client()
    specs = _specs(client, file, options)
    if dry_run:
        from dibs.cli import display

        for why in client.dry_run_specs(specs):
            display.print_why(why, as_json)
        return
    for job in client.submit_specs(specs):
        print(f'{{"id": {job.id}}}' if as_json else job.id)
    if home := client.transport.home:
        with suppress(FileNotFoundError), open(home.notice) as file_of_notice:
            if notice := file_of_notice.read():
                complain(notice)


submit.params.append(click.Option(["--dry-run"], is_flag=True, help="Only say where and when it would start."))
submit.params.append(click.Option(["--json", "as_json"], is_flag=True, help='Print {"id": 12}.'))


@job_command
def run(file: str | None, **options: Any) -> int:
    """Run a job, stream its output, and exit with its status. Ctrl-C cancels it.

    \b
    Example:
      dibs run --cpus 1 --mem 1G -- python fit.py
    """
    client = Client()
    spec, *others = _specs(client, file, options)
    if others:
        raise BadInput(f"{file} holds {len(others) + 1} jobs, but `run` takes one. Use `dibs submit`.")
    spec.split_stderr = True
    spec.takes_input = spec.is_single and _has_input()

    interruption = _Interruption()
    job = interruption.job = client.submit_specs([spec])[0]
    if interruption.number:
        job.cancel()
    if spec.takes_input:
        threading.Thread(target=_send_input, args=(client, job), daemon=True).start()
    if sys.stderr.isatty():
        threading.Thread(target=_explain_wait, args=(job,), daemon=True).start()
    try:
        for chunk in () if spec.output else client.output(job, follow=True):
            stream = sys.stderr.buffer if chunk.stderr else sys.stdout.buffer
            stream.write(chunk.data)
            stream.flush()
        ended = job.wait()
    except Unreachable as error:
        raise Unreachable(f"{error} Job {job.id} is kept: do not submit it again; see `dibs show {job.id}`.") from None
    except OSError as error:
        job.cancel()
        if not isinstance(error, BrokenPipeError):
            raise
        os._exit(128 + signal.SIGPIPE)

    if ended.state is State.CANCELLED:
        complain(f"Job {job.id} was cancelled.")
        return 128 + (interruption.number or signal.SIGTERM)
    if ended.state is State.FAILED and (ended.reason != "exit" or not spec.is_single):
        complain(f"Job {job.id} failed ({ended.reason}). {ended.message}")
    return 0 if ended.state is State.SUCCEEDED else ended.exit_code or 1


class _Interruption:
    """The first signal cancels the job, whose last output still arrives. The second leaves at once."""

    def __init__(self) -> None:
        self.job: Job | None = None
        self.number = 0
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self.number:
            os._exit(128 + number)
        self.number = number
        if self.job:
            self.job.cancel()


def _has_input() -> bool:
    return sys.stdin is not None and not os.path.samestat(os.fstat(0), os.stat(os.devnull))


def _send_input(client: Client, job: Job) -> None:
    # With this blocked, reading the terminal from the background fails instead of stopping the process.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTIN, signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    offset = 0
    with suppress(DibsError):
        while True:
            try:
                data = os.read(0, 1 << 20)
            except OSError as error:
                if isinstance(error, BlockingIOError) or os.isatty(0):
                    time.sleep(0.1)
                    continue
                data = b""
            if not client.send_input(job, offset, data) or not data:
                return
            offset += len(data)


def _explain_wait(job: Job) -> None:
    time.sleep(_EXPLAIN_WAIT_AFTER_SECONDS)
    with suppress(DibsError):
        if (shown := job.show()).state in (State.PENDING, State.HELD):
            os.write(2, f"dibs: Job {job.id} is waiting. {shown.message}\n".encode())
