"""Journals after crashes, damage and full disks."""

import errno
import itertools
import multiprocessing
import os
import resource
import shutil
import signal

import pytest

from airflow_pipeplugin.state import FencedError, Journal, compaction, frame
from airflow_pipeplugin.state.errors import FormatError
from tests.support.faults import before_each_operation, crash_at


@pytest.fixture
def files(tmp_path):
    """A snapshot of [0], and deltas that append 1, 2 and 3."""
    Journal(tmp_path).commit([0])
    with Journal(tmp_path) as journal:
        for length in (2, 3, 4):
            journal.commit(list(range(length)))
    return sorted((tmp_path / "journal").iterdir())


def flip(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


DAMAGES = [flip, lambda file: file.write_bytes(file.read_bytes()[:-3]), lambda file: file.write_bytes(b"")]


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_torn_last_entry_is_ignored(tmp_path, files, damage):
    damage(files[-1])
    journal = Journal(tmp_path)
    assert journal.restore() == [0, 1, 2]
    journal.commit([0, 1, 2, "new"])
    assert Journal.read(tmp_path) == [0, 1, 2, "new"]


@pytest.mark.parametrize("damage", [*DAMAGES, os.unlink])
def test_damage_in_the_middle_falls_back_to_the_last_whole_state_and_says_so(tmp_path, files, damage, caplog):
    damage(files[2])
    assert Journal(tmp_path).restore() == [0, 1]
    assert f"Falling back to the last whole state, {files[1].name}" in caplog.text


@pytest.mark.parametrize("damage", [*DAMAGES, os.unlink])
def test_a_damaged_snapshot_starts_over_and_says_so(tmp_path, files, damage, caplog):
    damage(files[0])
    assert Journal(tmp_path).restore() is None
    assert "starting over" in caplog.text


def test_a_damaged_snapshot_gives_way_to_an_earlier_one(tmp_path, files):
    with crash_at(0, ["delete"]):
        Journal(tmp_path)
    flip(max((tmp_path / "journal").iterdir()))
    assert Journal(tmp_path).restore() == [0, 1, 2, 3]


def test_a_delta_from_another_journal_is_damage(tmp_path, files, caplog):
    Journal(tmp_path / "other").commit([7, 7])
    Journal(tmp_path / "other").commit([7, 7, 7])
    shutil.copy(tmp_path / "other/journal" / files[1].name, files[1])
    assert Journal(tmp_path).restore() == [0]
    assert "Falling back" in caplog.text


def test_an_attempt_whose_folder_was_replaced_spoils_no_later_one(tmp_path):
    older = Journal(tmp_path)
    shutil.rmtree(tmp_path)
    Journal(tmp_path).commit(["newer"])
    with pytest.raises(FencedError, match="deleted or replaced"):
        older.commit(["older"])
    assert Journal.read(tmp_path) == ["newer"]


@pytest.mark.parametrize("lost", [1, 2])
def test_lost_heads_lose_no_commit(tmp_path, files, lost, caplog):
    for head in sorted((tmp_path / "head").iterdir())[-lost:]:
        head.unlink()
    with Journal(tmp_path) as journal:
        journal.commit([*journal.restore(), 4])
    assert Journal.read(tmp_path) == [0, 1, 2, 3, 4]
    assert "head 2 is missing" in caplog.text


def test_a_journal_that_was_emptied_starts_over_and_says_so(tmp_path, files, caplog):
    caplog.set_level("INFO", "airflow_pipeplugin")
    shutil.rmtree(tmp_path / "journal")
    assert Journal(tmp_path).restore() is None
    assert "starting over" in caplog.text


def test_a_damaged_claim_loses_nothing(tmp_path, files, caplog):
    flip(max((tmp_path / "head").iterdir()))
    journal = Journal(tmp_path)
    assert (journal.restore(), journal.generation) == ([0, 1, 2, 3], 3)
    assert "is damaged" in caplog.text


def test_no_changed_byte_of_a_done_passes_for_another_result_or_a_newer_format(tmp_path):
    Journal(tmp_path).finish({"total": 145})
    file = max((tmp_path / "head").iterdir())
    data = file.read_bytes()
    for position, bit in itertools.product(range(len(data)), (1, 2, 128)):
        file.write_bytes(data[:position] + bytes([data[position] ^ bit]) + data[position + 1 :])
        assert Journal.read_result(tmp_path) in (None, {"total": 145})
    flip(file)
    journal = Journal(tmp_path)
    assert (journal.result, journal.restore()) == (None, None)


def test_a_newer_format_is_refused_by_name_and_left_as_it_is(tmp_path, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(frame, "FORMAT", 2)
        Journal(tmp_path).commit([1])
    before = os.listdir(tmp_path / "journal")
    with pytest.raises(FormatError, match=r"\.snapshot.*format version 2"):
        Journal(tmp_path)
    assert os.listdir(tmp_path / "journal") == before


def test_a_write_that_the_system_cuts_short_fails_and_loses_no_commit(tmp_path):
    journal, state = Journal(tmp_path), [1]
    journal.commit(state)
    state.append(bytes(30_000))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            journal.commit(state)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Journal.read(tmp_path) == [1]
    journal.commit(state)
    assert Journal.read(tmp_path) == state


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EACCES])
def test_a_full_disk_or_a_refused_write_fails_the_retry_too_and_loses_no_commit(tmp_path, files, code):
    def refuse_entries(operation):
        if "/journal/" in operation.url.removeprefix(str(tmp_path)):
            raise OSError(code, os.strerror(code))

    with before_each_operation(refuse_entries, ["create"]), pytest.raises(OSError, match=os.strerror(code)):
        Journal(tmp_path)
    assert Journal(tmp_path).restore() == [0, 1, 2, 3]


def count_to(limit, folder, acknowledge):
    with Journal(folder) as journal:
        if journal.result is None:
            state = journal.restore() or []
            while len(state) < limit:
                state.append(len(state))
                journal.commit(state)
                acknowledge(len(state))
            journal.finish({"state": state})
        return journal.result


def test_a_crash_at_any_operation_loses_no_commit(tmp_path, monkeypatch):
    monkeypatch.setattr(compaction, "MOST_DELTAS", 2)
    for number in itertools.count():
        folder, commits = tmp_path / str(number), []
        with crash_at(number) as refused:
            count_to(7, folder, commits.append)
        assert count_to(7, folder, commits.append) == {"state": list(range(7))}
        assert len(commits) == len(set(commits))
        assert os.listdir(folder / "journal") == []
        if not refused:
            break
    assert number > 30


def test_sigkill_loses_no_commit_and_leaves_no_litter(tmp_path):
    context = multiprocessing.get_context("fork")
    for commits in range(1, 40, 4):
        reader, writer = context.Pipe(duplex=False)
        child = context.Process(target=count_to, args=(10**9, tmp_path, writer.send))
        child.start()
        acknowledged = [reader.recv() for _ in range(commits)][-1]
        os.kill(child.pid, signal.SIGKILL)
        child.join()
        state = Journal.read(tmp_path)
        assert len(state) >= acknowledged
        assert state == list(range(len(state)))
    Journal(tmp_path)
    assert len(os.listdir(tmp_path / "journal")) == 1
