"""`pipeplugin clean`: delete old runs from a workspace."""

import argparse
import re
import time

from airflow_pipeplugin.cli import runs
from airflow_pipeplugin.runtime import wording
from airflow_pipeplugin.runtime.attempts import SILENT_SECONDS, attempt_statuses
from airflow_pipeplugin.runtime.workspace import RunFolder, RunRecord

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--older-than", required=True, type=_seconds, metavar="AGE", help="since a run last did anything: 12h, 30d, 8w"
    )
    parser.add_argument("--dry-run", action="store_true", help="only say what would be deleted")
    parser.add_argument(
        "--unfinished", action="store_true", help="also delete runs that failed or were killed, and could be resumed"
    )
    runs.add_filters(parser)


def main(args: argparse.Namespace) -> int:
    verb, deleted, spared = "Would delete" if args.dry_run else "Deleted", 0, 0
    with runs.plain_errors():
        for folder, record in reversed(runs.find(args)):
            idle, finished = _idleness(folder, record)
            if idle is None or idle < args.older_than:
                continue
            if not finished and not args.unfinished:
                spared += 1
                continue
            if not args.dry_run:
                folder.delete()
            deleted += 1
            print(f"{verb} {runs.label(record)} {runs.printable(record.run_id)}, idle for {wording.duration(idle)}")
    print(f"{verb} {wording.counted(deleted, 'run')}.")
    if spared:
        kept = wording.counted(spared, "run")
        print(f"Kept {kept} that did not finish and may be waiting for a retry. Add --unfinished to delete.")
    return 0


def _idleness(folder: RunFolder, record: RunRecord) -> tuple[float | None, bool]:
    """For how long a run has done nothing, or None while it runs; and whether it finished."""
    notes, now = folder.attempts(), time.time()
    outcomes = [attempt.outcome for attempt in attempt_statuses(notes, now, private=False)]
    if "running" in outcomes:
        return None, False
    last_work = max([record.started, *(note.updated for note in notes)])
    if record.finished is not None and record.finished >= last_work:  # else it was cleared, and ran on
        return now - record.finished, True
    restarted = folder.storage.stat("run.json").modified
    idle = now - max(last_work, restarted)
    has_stumbled = restarted <= last_work and "failed" in {note.unit: note.outcome for note in notes}.values()
    return (idle if has_stumbled or idle > SILENT_SECONDS else None), False  # else it is between two tasks


def _seconds(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([smhdw])", "0s" if text == "0" else text)
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number with a unit, such as 90s, 45m, 12h, 30d or 8w")
    return float(match[1]) * _UNITS[match[2]]
