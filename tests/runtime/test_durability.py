"""What a power cut would leave: a record in the workspace never names a part that may not be on the disk."""

import re
from pathlib import Path

import pytest

from airflow_pipeplugin import Job, from_items
from airflow_pipeplugin.state import local
from airflow_pipeplugin.state.local import LocalStorage


@pytest.mark.parametrize(("commit_every", "shards"), [(0, 1), (0.001, 1), (60, 2)])
def test_a_part_is_synced_before_anything_durable_names_it(tmp_path, monkeypatch, commit_every, shards):
    synced, named, unsynced = set(), set(), set()
    sync = local._sync

    def watched(write):
        def checked(storage, name, data, **options):
            data = b"".join(local.pieces(data))
            parts = {part.decode() for part in re.findall(rb"1-[0-9a-f]{16}\.part", data)}
            named.update(parts)
            written = write(storage, name, data, **options)
            if storage.url.endswith(("journal", "head")):
                unsynced.update(named - synced)
            return written

        return checked

    monkeypatch.setattr(local, "_sync", lambda path: (sync(path), synced.add(Path(path).name)))
    monkeypatch.setattr(LocalStorage, "create", watched(LocalStorage.create))
    monkeypatch.setattr(LocalStorage, "write", watched(LocalStorage.write))
    job = Job("parts", commit_every=commit_every)
    records = from_items([{"text": f"{n}" * 20_000} for n in range(100)])
    job.download.add("data", records.write_jsonl(), workers=0, shards=shards)
    assert len(job.run(workspace=tmp_path)["data"]) == 100
    assert named
    assert not unsynced
