"""Drives pipes as a task would, but interrupts them at chosen points."""

import json
from contextlib import closing
from dataclasses import replace
from itertools import count, cycle, islice, repeat

from airflow_pipeplugin import read_jsonl
from airflow_pipeplugin.data.engine.phases import open_phase, phases
from airflow_pipeplugin.data.stream import Setting
from airflow_pipeplugin.state import codec
from airflow_pipeplugin.state.storage import Storage


def numbered(total):
    return [{"n": n} for n in range(total)]


def numbers(records):
    return [record["n"] for record in records]


def jsonl(path, records, **options):
    """A pipe over a new file of these records. A string is written as it is."""
    path.write_text("".join((line if isinstance(line, str) else json.dumps(line)) + "\n" for line in records))
    return read_jsonl(path, **options)


def plain(value):
    """With arrays as lists, so that values can be compared."""
    if isinstance(value, dict):
        return {key: plain(member) for key, member in value.items()}
    if isinstance(value, list):
        return [plain(member) for member in value]
    return value.tolist() if hasattr(value, "tolist") else value


def setting_in(folder, **options):
    return Setting(parts=Storage.at(folder / "parts"), **options)


def drive(open_stream, setting, *, stops=(), workers=(0,), finish=lambda stream: None):
    """All items, and what `finish` gives. After each of `stops` more items, only the stored state lives on."""
    items, saved, stops, workers = [], None, iter(stops), cycle(workers)
    generations = count(1)
    while True:
        state = codec.decode(saved) if saved else None
        with closing(
            open_stream(replace(setting, workers=next(workers), generation=next(generations)), state)
        ) as stream:
            stop = next(stops, None)
            items += islice(map(next, repeat(stream)), stop)
            if stop is None:
                return items, finish(stream)
            stream.has_next()
            saved = codec.encode(stream.state())
            next(stream, None)  # work that the interruption loses


def feed(pipe, setting=None, **how):
    return plain(drive(pipe.open, setting or Setting(), **how)[0])


def write(pipe, setting, **how):
    return drive(pipe.open, setting, finish=lambda stream: stream.publish(), **how)[1]


def write_in_shards(pipe, setting, shards, **how):
    earlier = {}
    for name, mapped in phases(pipe):

        def run(shard, name=name):
            def open_stream(setting, state):
                return open_phase(pipe, name, setting, state, shard=shard, shards=shards, earlier=earlier)

            return codec.decode(codec.encode(drive(open_stream, setting, finish=lambda s: s.result(), **how)[1]))

        earlier[name] = [run(shard) for shard in reversed(range(shards))][::-1] if mapped else [run(None)]
    return earlier["publish"][0]
