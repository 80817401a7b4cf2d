"""`dibs slurm`."""

import click

from dibs.slurm import linking, main


@click.group()
def slurm() -> None:
    """Slurm's commands, for existing scripts and workflow tools.

    \b
    Examples:
      dibs slurm link ~/.local/bin
      dibs slurm sbatch --time=30 job.sh
    """


@slurm.command()
@click.argument("folder", metavar="DIR")
def link(folder: str) -> None:
    """Put the commands in DIR, under their own names. It replaces no file but its own.

    \b
    Example:
      dibs slurm link ~/.local/bin
    """
    linking.link(folder)


class _Passing(click.Command):
    """Leaves every word to the command's own parser."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.args = args
        return args

    def invoke(self, ctx: click.Context) -> None:
        main.main(self.name or "", ctx.args)


for _name, _summary in main.COMMANDS.items():
    slurm.add_command(_Passing(_name, help=f"{_summary}\n\n\b\nExample:\n  dibs slurm {_name} --help"))
