"""The work of a unit. A pipe, or a phase of one, is run here."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from airflow_pipeplugin.collector import collector_paused
from airflow_pipeplugin.data.stream import InputChangedError, Setting, Stream
from airflow_pipeplugin.runtime.assignment import Assignment
from airflow_pipeplugin.runtime.fingerprint.reach import digest
from airflow_pipeplugin.runtime.outputs import Done
from airflow_pipeplugin.runtime.saver import Saver, StartOver
from airflow_pipeplugin.runtime.workspace import RedoError
from airflow_pipeplugin.workers.seeds import derive

if TYPE_CHECKING:
    from airflow_pipeplugin.data.pipe import Pipe

SHARDS_GONE = "what the earlier phases staged is gone, as it is once the dataset has been published"


def do_work(assignment: Assignment, saver: Saver, saved: Any) -> Done:
    """Raises `StartOver` if `saved` turns out to be of no use."""
    compiled, task, unit, folder = assignment.compiled, assignment.task, assignment.unit, assignment.folder
    setting = Setting(
        seed=derive(compiled.seed, task.id, unit.epoch),
        blobs=assignment.load_inputs(),
        render=assignment.render,
        allow_pickle=compiled.allow_pickle,
        generation=saver.journal.generation,
        on_rejected=saver.reporter.rejected,
        check_fence=saver.journal.check,
        run_key=digest(repr((folder.dag_id, folder.group_id, folder.run_id, task.id, unit.epoch))),
    )
    files = assignment.home.unit(unit.whole)
    pipe = compiled.pipe(task)
    if pipe is None:
        with collector_paused():
            from airflow_pipeplugin.runtime.step_work import do_steps

        return do_steps(assignment, replace(setting, parts=files / "scratch"), saver, saved)
    parts = files / "parts"
    on_staged = partial(saver.journal.depend_on, parts)
    setting = replace(setting, workers=task.workers, parts=parts, on_staged=on_staged, memory=folder.memory(task.id))
    try:
        return _do_pipe(assignment, pipe, setting, saver, saved)
    except InputChangedError as error:
        for first in assignment.first_phase():
            raise RedoError(first, str(error).rstrip(".")) from error
        raise StartOver(str(error)) from error
    except RedoError as error:
        raise RedoError(assignment.first_phase()[0], SHARDS_GONE) from error


def _do_pipe(assignment: Assignment, pipe: Pipe, setting: Setting, saver: Saver, saved: Any) -> Done:
    task, unit = assignment.task, assignment.unit
    stream: Any
    if assignment.phase:
        from airflow_pipeplugin.data.engine.phases import open_phase

        earlier = assignment.earlier_phases()
        stream = open_phase(
            pipe, assignment.phase, setting, saved, shard=unit.shard, shards=task.shards, earlier=earlier
        )
        result = _drain(stream, stream.result, saver, frozen=saved is not None)
    else:
        stream = pipe.open(setting, saved)
        result = _drain(stream, stream.publish, saver, frozen=saved is not None)
    if unit.phase:
        saver.journal.settle_files()  # the result names them
        return Done({}, handover=result)
    rejected = (saver.reporter.note.progress or {}).get("rejected", 0)
    return Done({task.outputs[0]: result}, facts={"records": len(result), "rejected": rejected})


def _drain(stream: Stream, result: Callable[[], Any], saver: Saver, *, frozen: bool) -> Any:
    with closing(stream):
        if not frozen:
            saver.commit(stream.state(), progress=False)
        saver.termination.commit_ahead = lambda: True
        next_look = 0.0
        for _ in iter(stream.__next__, object()):
            if (now := monotonic()) >= next_look:
                next_look = now + saver.look_every
                saver.reporter.advance(stream.progress())
                if saver.due():
                    saver.commit(stream.state())
        saver.termination.commit_ahead = lambda: False
        if saver.due():
            saver.commit(stream.state())
        saver.journal.flush()
        value = result()
        saver.reporter.advance(stream.progress())
        return value
