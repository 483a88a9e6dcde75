"""Reading a source by itself, chunk by chunk, as the engine does."""

import pickle

from airflow_pipeplugin.data.stream import Setting
from airflow_pipeplugin.state import codec

CHUNK_SIZES = [None, 1, 2, 3, 7, 64]


def open_chunks(pipe, setting=None, arrow=False):
    """The listing goes through the codec, and the chunks through pickle, as on their way to a retry's workers."""
    setting = setting or Setting()
    listing = codec.decode(codec.encode(pipe.source.freeze(setting)))
    return pickle.loads(pickle.dumps(pipe.source.open(listing, setting, verify=True, arrow=arrow)))


def blocks(pipe, setting=None, arrow=False):
    chunks = open_chunks(pipe, setting, arrow)
    return [chunks.read(pickle.loads(pickle.dumps(c))) for piece in range(len(chunks)) for c in chunks.split(piece)]


def records(pipe, setting=None):
    read = blocks(pipe, setting)
    assert [bad for block in read for bad in block.bad] == []
    return [record for block in read for record in block.records()]


def outcome(pipe, arrow=False):
    """Each record under its line, and each rejected one's line with its cause and text."""
    read = blocks(pipe, arrow=arrow)
    good = {block.place(i).line: record for block in read for i, record in enumerate(block.records())}
    return good, {bad.line: (bad.cause, bad.record) for block in read for bad in block.bad}


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path
