"""`dibs top`, `dibs volume` and `dibs doctor`."""

import itertools
import shutil
import subprocess
import sys
import time

import click
import msgspec

from dibs.cli import display
from dibs.client import Client
from dibs.personal import login
from dibs.personal.home import Home
from dibs_shared.api import Finding, RunningTask
from dibs_shared.errors import DibsError
from dibs_shared.units import format_duration, format_size

_REFRESH_SECONDS = 2


@click.command()
@display.json_option
def top(as_json: bool) -> None:
    """Show what nodes and tasks use, beside what was requested. On a terminal it goes on until Ctrl-C.

    \b
    Example:
      dibs top
    """
    client, is_live = Client(), sys.stdout.isatty()
    if as_json:
        display.print_json({"nodes": client.nodes(), "tasks": client.running_tasks()})
        return
    for _ in itertools.count() if is_live else range(1):
        nodes, tasks = (
            client.nodes(),
            sorted(client.running_tasks(), key=lambda task: -(task.used.cpus if task.used else 0)),
        )
        rows = shutil.get_terminal_size().lines - 5 if is_live else len(nodes) + len(tasks)
        shown = nodes[: max(rows // 3, rows - len(tasks))]
        if is_live:
            click.clear()
        display.print_nodes(shown)
        print()
        header = "ID", "NAME", "USER", "NODE", "TIME", "CPUS", "CPUS USED", "MEM", "MEM USED", "DISK", "GPUS", "GPU USE"
        display.print_table(header, map(_task_row, tasks[: rows - len(shown)]))
        sys.stdout.flush()
        time.sleep(_REFRESH_SECONDS * is_live)


def _task_row(task: RunningTask) -> tuple[object, ...]:
    used, gpu = task.used, None
    if used and used.gpu_percent is not None:
        idle = used.gpu_idle_seconds
        gpu = (
            f"idle for {format_duration(round(idle))}" if idle else f"{used.gpu_percent}%, {format_size(used.gpu_mem)}"
        )
    return (
        task.job if task.task is None else f"{task.job}.{task.task}",
        *(display.short(task.name, 20), task.user, task.node),
        format_duration(round(max(0, time.time() - task.started_at))),
        *(f"{task.cpus:g}", f"{used.cpus:.1f}" if used else "-"),
        *(format_size(task.mem) if task.mem else "-", format_size(used.mem) if used else "-"),
        *(format_size(used.disk) if used and used.disk else None, f"{task.gpus:g}" if task.gpus else None, gpu),
    )


@click.group()
def volume() -> None:
    """Named space on one node, which outlives the jobs that use it.

    \b
    Example:
      dibs volume create cache:100G
    """


@volume.command("ls")
@display.json_option
def list_volumes(as_json: bool) -> None:
    """List the volumes.

    \b
    Example:
      dibs volume ls
    """
    volumes = Client().volumes()
    if as_json:
        display.print_json(volumes)
    else:
        rows = ((one.name, one.user, format_size(one.size), one.node or "-", len(one.jobs)) for one in volumes)
        display.print_table(("NAME", "USER", "SIZE", "NODE", "JOBS"), rows)


@volume.command()
@click.argument("name", metavar="NAME[:SIZE]")
@click.option("--size", metavar="SIZE", help="If it is not given after the name.")
@click.option("--node", metavar="NAME", help="Default: where its first job runs.")
def create(name: str, size: str | None, node: str | None) -> None:
    """Make a volume. `--volume NAME:SIZE` on a job does so too.

    \b
    Example:
      dibs volume create cache:100G
    """
    name, _, attached = name.partition(":")
    if not (size or attached):
        raise click.UsageError(f"A volume needs a size, as in {name}:10G.")
    Client().create_volume(name, size or attached, node)


@volume.command()
@click.argument("name")
@click.option("--forget", is_flag=True, help="Even if its node has gone, where its files then stay.")
@click.option("--user", metavar="USER", help="Another's, for an admin.")
def delete(name: str, forget: bool, user: str | None) -> None:
    """Delete a volume and all that is in it.

    \b
    Example:
      dibs volume delete cache
    """
    Client().delete_volume(name, forget, user)


@click.command()
@display.json_option
def doctor(as_json: bool) -> None:
    """Say what this machine can enforce, and how to get the rest. It needs no cluster.

    \b
    Example:
      dibs doctor
    """
    # It is asked as the agent would be started: in a process, and if possible a cgroup, of its own.
    scope = login.own_scope()
    done = subprocess.run([*scope, sys.executable, "-P", "-m", "dibs_agent.doctor"], capture_output=True, text=True)
    if done.returncode:
        raise DibsError(f"The machine could not be examined: {done.stderr.strip().splitlines()[-1:]}")
    findings, home = msgspec.json.decode(done.stdout, type=list[Finding]), Home()
    warning = login.logout_warning(bool(scope))
    findings.append(Finding("logout", not warning, "the cluster ends" if warning else "the cluster goes on", warning))
    findings.append(Finding("files", True, home.folder + " (your home is shared between hosts)" * home.is_shared))
    if as_json:
        display.print_json(findings)
    else:
        rows = ((one.what, "ok" if one.ok else "limited", f"{one.detail}. {one.fix}".rstrip(". ")) for one in findings)
        display.print_table(("WHAT", "STATE", "DETAIL"), rows)
