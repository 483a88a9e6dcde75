"""Small ops and short cuts for tests of steps and of the analyzer."""

import linecache
import logging
from types import SimpleNamespace

from airflow_pipeplugin import Job, analyze
from airflow_pipeplugin.runtime.steps.run import run_steps
from airflow_pipeplugin.steps import Op


def write(name, value=1):
    return Op(lambda: value, outputs=[name])


def read(*names):
    return Op(lambda *values: None, inputs=names)


def bump(name):
    return Op(lambda value: value + 1, inputs=[name], outputs=[name])


def note(notes, *names):
    """Appends the blob, or a tuple of the blobs, to a list."""
    return Op(lambda *values: notes.append(values[0] if len(values) == 1 else values), inputs=names)


def job_of(step, outputs=(), **params):
    job = Job("steps", params=params)
    job.download.add("work", step, outputs=outputs)
    return job


def run(step, outputs=(), **params):
    """The outputs of steps that the analyzer has passed."""
    compiled = job_of(step, outputs, **params).check()
    return run_steps(compiled, compiled.plan.tasks[0], params, SimpleNamespace(log=logging.getLogger("task")))


def errors(obj):
    return [finding for finding in analyze(obj) if finding.severity == "error"]


def codes(obj):
    return [finding.code for finding in errors(obj)]


def source_line(finding):
    return linecache.getline(finding.file, finding.line).strip()
