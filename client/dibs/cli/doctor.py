"""`dibs doctor`."""

import subprocess
import sys

import click
import msgspec

from dibs.cli import display
from dibs.personal import login
from dibs.personal.home import Home
from dibs_shared.api import Finding
from dibs_shared.errors import DibsError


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
