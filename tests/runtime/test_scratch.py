import tempfile

import pytest

from airflow_pipeplugin.runtime.scratch import Scratch


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_two_live_attempts_never_write_into_one_folder(tmp_path):
    older = Scratch("task", shared=False)
    (older.path / "file").touch()
    newer = Scratch("task", shared=False)
    assert newer.path != older.path
    newer.close()
    assert list(tmp_path.rglob("*")) == [older.path, older.path / "file"]


def test_readers_share_a_folder_until_the_last_has_left():
    first = Scratch("task", shared=True)
    (first.path / "file").touch()
    second = Scratch("task", shared=True)
    first.close()
    assert (second.path / "file").exists()
    second.close()
    assert not second.path.exists()
