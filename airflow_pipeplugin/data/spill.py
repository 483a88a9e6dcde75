"""The records and hashes that a pipe sets aside in files while its task runs. One counts once a commit names it."""

from typing import Any

from airflow_pipeplugin.data.stream import InputChangedError, Setting
from airflow_pipeplugin.state import codec
from airflow_pipeplugin.state.errors import DamagedError

SpillFile = tuple[str, int]  # name and size


def write_spill(value: Any, setting: Setting) -> SpillFile:
    from uuid import uuid4

    data = codec.encode(value, name="records to be shuffled or sharded", allow_pickle=setting.allow_pickle)
    name = f"{setting.generation}-{uuid4().hex}.spill"
    setting.staging.write(name, data, durable=False)  # what a power cut damages is found out, and made again
    return name, len(data)


def read_spill(staged: SpillFile, setting: Setting) -> Any:
    try:
        return codec.decode(setting.staging.read(staged[0]), allow_pickle=setting.allow_pickle)
    except (FileNotFoundError, DamagedError) as error:
        raise InputChangedError(f"the staged file {staged[0]} is missing or damaged: {error}") from error
