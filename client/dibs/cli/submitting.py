"""`dibs submit`, `dibs run` and `dibs exec`."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from dibs.cli import attached
from dibs.cli import params as cli_params
from dibs.cli.main import complain
from dibs.client import Client
from dibs_shared.errors import BadInput
from dibs_shared.spec import DEPENDENCIES, OPTIONS, JobSpec


def job_command(function: Callable[..., int | None]) -> click.Command:
    params = cli_params.params_for(OPTIONS, list(OPTIONS)[1:])
    params.append(click.Option(["-f", "--file"], metavar="JOB.yaml", help="A job file. Options override it."))
    params.append(click.Argument(["command"], nargs=-1, type=click.UNPROCESSED, metavar="-- CMD..."))
    return click.command(params=params, context_settings={"allow_interspersed_args": False})(function)


def _specs(client: Client, file: str | None, options: dict[str, Any]) -> list[JobSpec]:
    given = cli_params.given(options)
    if len(words := given.get("command", ())) == 1 and _is_job_file(words[0]):
        raise BadInput(f"{words[0]} is not a program. For a job file, write -f {words[0]}")
    if file is None and "each" not in given:
        return client.specs([given])
    from dibs import jobfile

    if "each" in given:
        given["each"] = jobfile.read_lines(given["each"])
    jobs = [{}] if file is None else jobfile.read_jobs(file)
    try:
        return client.specs(job | given | _joined_variables(job, given) | _joined_parents(job, given) for job in jobs)
    except BadInput as error:
        raise BadInput(f"{file}: {error}" if file else error) from None


def _is_job_file(word: str) -> bool:
    return word.endswith((".yaml", ".yml", ".json")) and os.path.isfile(word) and not os.access(word, os.X_OK)


def _joined_parents(job: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    return {key: [*job[key], *given[key]] for key in DEPENDENCIES if key in job and key in given}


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
def run(file: str | None, pty: bool, **options: Any) -> int:
    """Run a job, stream its output, and exit with its status. Ctrl-C cancels it.

    \b
    Examples:
      dibs run --cpus 1 --mem 1G -- python fit.py
      dibs run --pty --gpus 1
    """
    if pty and not (options["command"] or file):
        options["command"] = _shell()
    client = Client()
    spec, *others = _specs(client, file, options)
    if others:
        raise BadInput(f"{file} holds {len(others) + 1} jobs, but `run` takes one. Use `dibs submit`.")
    spec.window = attached.window() if pty else None
    return attached.attend(client, spec, lambda spec: client.submit_specs([spec])[0])


run.params.append(click.Option(["--pty"], is_flag=True, help="Give it a terminal. The default command is your shell."))


def _shell() -> tuple[str]:
    return (os.environ.get("SHELL") or "/bin/sh",)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--pty", is_flag=True, help="Give it a terminal, as a shell gets anyway.")
@click.argument("id")
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- CMD...]")
def exec(id: str, command: tuple[str, ...], pty: bool) -> int:
    """Run a shell, or a command, inside a running task's allocation. It ends with the task.

    \b
    Example:
      dibs exec 12 -- nvidia-smi
    """
    client, command = Client(), command[command[:1] == ("--",) :]
    spec = client.specs([{"command": command or _shell()}])[0]
    if pty or (not command and os.isatty(0)):
        spec.window, spec.env = attached.window(), {"TERM": os.environ.get("TERM", "dumb")}
    return attached.attend(client, spec, lambda spec: client.exec_spec(id, spec))
