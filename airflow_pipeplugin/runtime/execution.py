"""One attempt at one unit: take it over, resume or start, and finish."""

import logging
from contextlib import closing, suppress
from typing import Any

from airflow_pipeplugin.plan.model import node_workspace
from airflow_pipeplugin.runtime.assignment import Assignment
from airflow_pipeplugin.runtime.fingerprint.reach import digest
from airflow_pipeplugin.runtime.fingerprint.task import Fingerprint, differences, summary
from airflow_pipeplugin.runtime.folders import Folders
from airflow_pipeplugin.runtime.outputs import Done, Outputs, tidy
from airflow_pipeplugin.runtime.reporting import Reporter
from airflow_pipeplugin.runtime.saver import Saver, StartOver
from airflow_pipeplugin.runtime.termination import Termination
from airflow_pipeplugin.runtime.work import do_work
from airflow_pipeplugin.runtime.workspace import Result, WorkspaceError
from airflow_pipeplugin.state.journal import Journal
from airflow_pipeplugin.state.storage import Storage

log = logging.getLogger(__name__)

MOST_STARTS = 3


def execute(assignment: Assignment, code: Fingerprint) -> Result:
    folder, host, unit = assignment.folder, assignment.host, assignment.unit
    fingerprint = assignment.fingerprint(code)
    _check_shared(assignment)
    premises = {first: assignment.blobs.result(first) for first in assignment.first_phase()}
    journal = Journal(
        folder.unit(unit),
        allow_pickle=assignment.compiled.allow_pickle,
        round=f"{host.round}/{summary(fingerprint)}",
        before_claim=host.before_claim,
        unbuilt=not assignment.task.HasField("pipe"),  # a model is built only to be put back in place
    )
    if (result := journal.result) is not None:
        log.info("%s: already finished, so its stored outputs stand", unit)
    else:
        reporter = Reporter(folder, host, unit, journal.generation)
        try:
            host.remember({"unit": str(unit), "workspace": folder.workspace.url})
            if journal.voided and (changes := differences(journal.voided["fingerprint"], fingerprint)):
                reporter.started_over(changes)
            with Termination() as termination:
                result = _finish(
                    assignment, Saver(journal, fingerprint, assignment.compiled.commit_every, reporter, termination)
                )
        except BaseException as error:
            with suppress(Exception):  # the first error is the one to report
                journal.close()
            reporter.end(error)
            raise
        reporter.end()
    tidy(folder, assignment.home, unit, {**premises, unit: result})
    return result


def _check_shared(assignment: Assignment) -> None:
    folder, known = assignment.folder, assignment.host.known()
    if known and known["unit"] == str(assignment.unit) and not folder.unit(assignment.unit).exists("head"):
        raise WorkspaceError(
            f"an earlier attempt at {assignment.unit} saved its progress in {known['workspace']}, but this attempt "
            f"cannot see it in {folder.workspace.url}: the workspace is not shared between the machines that run the "
            "task. Put it on a shared disk or in an object store. If it was deleted, clear the task"
        )


def _finish(assignment: Assignment, saver: Saver) -> Result:
    saved, starts = saver.restore(), 1
    while True:
        saver.reporter.publish()
        folders = assignment.blobs.folders = Folders(
            assignment.home.unit(assignment.unit),
            saver.journal.generation,
            name=digest(assignment.folder.unit(assignment.unit.whole).url),
            shared=assignment.task.HasField("pipe"),
        )
        try:
            with closing(folders):
                done = do_work(assignment, saver, saved)
                saver.termination.check()
                result = _store(assignment, saver, done)
            saver.journal.finish(result)
            return result
        except StartOver as signal:
            if starts == MOST_STARTS:
                raise RuntimeError(
                    f"{assignment.unit} started {starts} times, and each time {signal}"
                ) from signal.__cause__
            saver.reporter.started_over(str(signal))
            saver.journal.commit(None)
            saved, starts = None, starts + 1


def _store(assignment: Assignment, saver: Saver, done: Done) -> Result:
    compiled, task, unit = assignment.compiled, assignment.task, assignment.unit
    node = node_workspace(compiled.plan, task) if task.group == "download" else None
    outputs = Outputs(
        assignment.home,
        unit,
        saver.journal.generation,
        assignment.blobs.folders,
        allow_pickle=compiled.allow_pickle,
        node=Storage.at(node) if node else None,
    )
    result: dict[str, Any] = {"blobs": {name: outputs.write(name, value) for name, value in done.blobs.items()}}
    if unit.phase or done.handover is not None:
        entry = result["handover"] = outputs.write("what is handed over", done.handover)
        if unit.phase:  # later phases use its staged files, so they must run again whenever it has
            entry["digest"] += f".{saver.journal.generation}"
    return {**result, **(done.facts or {}), "keeps": sorted(outputs.keeps), "fingerprint": saver.fingerprint}
