"""How `status` and `clean` choose and name runs."""

import argparse
import re
from collections.abc import Iterator
from contextlib import contextmanager

from airflow_pipeplugin.cli.main import CommandError
from airflow_pipeplugin.runtime.status import RunStatus
from airflow_pipeplugin.runtime.workspace import RunFolder, RunRecord, WorkspaceError, local_workspace
from airflow_pipeplugin.state.errors import DamagedError, FormatError
from airflow_pipeplugin.state.storage import Storage


def add_filters(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workspace", metavar="W", help="default: $PIPEPLUGIN_WORKSPACE, then .pipeplugin")
    parser.add_argument("--job", metavar="NAME", help="only the runs of this job")
    parser.add_argument("--dag-id", metavar="ID", help="only the runs of this DAG")


def workspace(args: argparse.Namespace) -> Storage:
    return Storage.at(local_workspace(args.workspace))


def find(args: argparse.Namespace, run_id: str | None = None) -> list[tuple[RunFolder, RunRecord]]:
    """Newest first."""
    root = workspace(args)
    if not root.exists(""):
        raise CommandError(f"there is no workspace at {root.url}; name one with --workspace")
    folders = RunFolder.find(root, dag_id=args.dag_id, run_id=run_id)
    found = [(folder, record) for folder in folders if (record := folder.record()) and args.job in (None, record.job)]
    return sorted(found, key=lambda run: -run[1].started)


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (WorkspaceError, DamagedError, FormatError, OSError) as error:
        raise CommandError(error) from error


def label(run: RunStatus | RunRecord) -> str:
    return printable(run.job if run.job == run.dag_id else f"{run.dag_id}/{run.group_id or run.job}")


def printable(text: str) -> str:
    """Records and errors may hold characters that a terminal would obey."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)
