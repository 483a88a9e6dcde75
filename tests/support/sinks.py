"""Publish blocks without a pipe."""

from airflow_pipeplugin.data.block import Block, Place
from airflow_pipeplugin.data.sinks.publish import publish
from airflow_pipeplugin.data.stream import Setting
from airflow_pipeplugin.state.storage import Storage


def block_of(data, first_line=1):
    return Block(data, range(first_line, first_line + len(data)), lambda line: Place("in.jsonl", line))


def stage(sink, chunks, parts):
    staged, line = [], 1
    for chunk in chunks:
        staged.append(sink.write(block_of(chunk, line), parts, 1))
        line += len(chunk)
    return [part for part in staged if part]


def write(sink, chunks, workspace, *, run="run", add=False, rejected=(), **setting):
    """The dataset of these chunks, each a list of records or a table. They stand for the lines of in.jsonl."""
    parts = Storage.at(workspace) / run
    setting = Setting(parts=parts, generation=1, run_key=run, **setting)
    staged = stage(sink, chunks, parts)
    return publish(sink, staged, rejected, setting, add=add, locate=lambda _, line: Place("in.jsonl", line))
