"""Runs the stored job until part-way through its second epoch."""

import os
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from shutil import copytree

from google.protobuf.message import Message

from airflow_pipeplugin.runtime.local import run_job
from airflow_pipeplugin.runtime.workspace import FORMAT
from tests.runtime.stored import HERE, stored_job


def interrupt(epoch, n):
    if (epoch, n) == (2, 2):
        raise KeyboardInterrupt


def shorten_locations(message):
    """A plan names the files of its job by their full paths."""
    for field, value in message.ListFields():
        if field.name == "file":
            message.file = os.path.basename(value)
        elif field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                shorten_locations(inner)


compiled = stored_job(interrupt).check()
shorten_locations(compiled.plan)
with tempfile.TemporaryDirectory() as workspace:
    with suppress(KeyboardInterrupt):
        given = {"params": {"scale": 10}, "inputs": {"offset": 100}, "logical_date": datetime(2027, 1, 1, tzinfo=UTC)}
        run_job(compiled, workspace=workspace, run_id="night", **given)
    for path in Path(workspace).rglob("*"):
        assert path.is_dir() or workspace.encode() not in path.read_bytes(), f"{path} holds a path of this machine"
    copytree(workspace, HERE / f"format-{FORMAT}")
