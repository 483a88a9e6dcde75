"""The `pipeplugin` command. Each subcommand is a module, imported only when it is called."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

_COMMANDS = {
    "check": "find the mistakes in the jobs of files and folders",
    "show": "print the plan of a file's jobs",
    "run": "run a job here, without Airflow",
    "status": "show the progress of stored runs",
    "clean": "delete old runs from a workspace",
}


class UsageError(Exception):
    """The command was called wrongly. It exits with status 2."""


class CommandError(Exception):
    """The command cannot do its work, for a reason that needs no traceback. It exits with status 1."""


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="pipeplugin", description="Check, run and look after training-data jobs.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if argv and argv[0] == name:
            module = import_module(f"airflow_pipeplugin.cli.{name}")
            module.configure(command)
    args = parser.parse_args(argv)
    try:
        status: int = module.main(args)
        sys.stdout.flush()
    except (UsageError, CommandError) as error:
        print(f"pipeplugin {argv[0]}: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `| head`; the interpreter would fail again on its last flush
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status
