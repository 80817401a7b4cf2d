"""The entry point. It loads only the module of the command that was asked for."""

import gc
import os
import signal
import sys
from importlib import import_module

import click

from dibs_shared.errors import DibsError
from dibs_shared.text import printable

COMMANDS = {
    "submitting": ("run", "submit", "exec"),
    "watching": ("wait", "ls", "show", "why", "logs"),
    "changing": ("cancel", "hold", "release", "requeue", "update"),
    "nodes": ("nodes", "node", "top"),
    "sharing": ("queue", "policy"),
    "volumes": ("volume",),
    "doctor": ("doctor",),
    "accounting": ("usage",),
    "browsing": ("web",),
    "carbon": ("cluster", "plan"),
    "simulating": ("simulate",),
    "personal": ("up", "down"),
    "access": ("login", "logout", "token"),
    "installing": ("install",),
    "backups": ("backup", "restore"),
    "services": ("coordinator", "agent"),
    "slurm": ("slurm",),
    "completing": ("completion",),
}
COMPLETION_VARIABLE = "_DIBS_COMPLETE"


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in COMMANDS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module, names in COMMANDS.items():
            if cmd_name in names:
                command: click.Command = getattr(import_module(f"dibs.cli.{module}"), cmd_name)
                if COMPLETION_VARIABLE in os.environ:
                    import_module("dibs.cli.completing").equip(command)
                return command
        return None


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="dibs")
def dibs() -> None:
    """A batch scheduler for plain Linux machines.

    \b
    Example:
      dibs run --cpus 1 --mem 1G -- python fit.py
    """


def complain(message: str) -> None:
    print(f"dibs: {printable(message)}", file=sys.stderr)


def main() -> None:
    gc.freeze()  # What is imported by now lives to the end, so neither collections nor the exit need walk it.
    try:
        status = dibs.main(prog_name="dibs", complete_var=COMPLETION_VARIABLE, standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = 2
    except click.UsageError as error:
        complain(f"{error.format_message()} See `{error.ctx.command_path if error.ctx else 'dibs'} --help`.")
        status = 2
    except DibsError as error:
        complain(str(error))
        status = error.exit_status
    except (click.Abort, KeyboardInterrupt):
        status = 128 + signal.SIGINT
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            complain(f"{error.filename or 'Cannot go on'}: {error.strerror or error}.")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python would try to flush it again at exit.
        status = 1
    sys.exit(status)
