import os
import threading
import tracemalloc
from collections import deque
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from airflow_pipeplugin.state import FencedError, Journal
from airflow_pipeplugin.state import journal as journal_module
from airflow_pipeplugin.state.deltas.tracker import Tracker
from airflow_pipeplugin.state.errors import FormatError, StorageError, UnstorableError
from tests.support.faults import before_each_operation, recorded_operations


def entries(journal):
    return journal.storage.walk("journal")


def test_the_last_commit_is_restored(folder_url):
    assert Journal.read(folder_url) is None
    with Journal(folder_url) as journal:
        assert (journal.restore(), journal.generation) == (None, 1)
        for count in range(3):
            journal.commit({"count": count})
        assert journal.restore() == {"count": 2}
    with Journal(folder_url) as journal:
        journal.restore()["count"] = "each call gives a copy"
        assert (journal.restore(), journal.generation) == ({"count": 2}, 2)
        journal.commit(None)
    assert Journal.read(folder_url) is None


def test_a_snapshot_that_is_found_unchanged_is_not_written_again(tmp_path):
    def inodes():
        return {path.name: path.stat().st_ino for path in (tmp_path / "journal").iterdir()}

    weights = np.arange(300_000)
    Journal(tmp_path).commit(weights)
    (inode,) = inodes().values()
    journal = Journal(tmp_path)
    assert inodes() == {"000002-00000001.snapshot": inode}
    weights[7] = -1
    journal.commit(weights)
    assert Journal(tmp_path).restore().tolist() == weights.tolist()
    assert list(inodes()) == ["000003-00000001.snapshot"]
    assert Journal.read(tmp_path).tolist() == weights.tolist()


def test_an_array_that_was_restored_unbuilt_is_followed_by_a_small_delta(folder_url):
    weights = np.arange(300_000)
    Journal(folder_url).commit(weights)
    journal = Journal(folder_url, unbuilt=True)
    weights[7] = -1
    journal.commit(weights)
    assert entries(journal)[-1].size < 2000
    assert Journal.read(folder_url).tolist() == weights.tolist()


def test_reading_takes_nothing_over_and_writes_nothing(tmp_path):
    assert Journal.read(tmp_path / "absent") is None
    assert os.listdir(tmp_path) == []
    journal = Journal(tmp_path)
    journal.commit(1)
    assert (Journal.read(tmp_path), Journal.read_result(tmp_path)) == (1, None)
    journal.commit(2)


def test_once_taken_over_no_commit_of_the_older_attempt_counts(folder_url):
    older = Journal(folder_url)
    older.commit([1])
    Journal(folder_url)
    for attempt in (lambda: older.commit([1]), lambda: older.commit([2]), lambda: older.commit([3]), older.check):
        with pytest.raises(FencedError, match="newer attempt"):
            attempt()
    with pytest.raises(FencedError):
        older.finish({})
    assert Journal.read(folder_url) == Journal(folder_url).restore() == [1]


def test_the_fence_holds_after_compaction(tmp_path):
    older, newer = Journal(tmp_path), Journal(tmp_path)
    for count in range(40):
        newer.commit(count)
    assert len(entries(newer)) < 20
    with pytest.raises(FencedError):
        older.commit("stale")
    assert Journal.read(tmp_path) == 39


def test_a_finished_journal_gives_its_result_to_the_same_round_and_starts_afresh_for_another(folder_url):
    with Journal(folder_url, round="a") as journal:
        journal.commit("progress")
        journal.finish({"outputs": [1]})
    assert (entries(journal), Journal.read(folder_url)) == ([], None)
    with Journal(folder_url, round="a", before_claim=pytest.fail) as retry:
        assert retry.result == Journal.read_result(folder_url) == {"outputs": [1]}
        assert retry.voided is None
        with pytest.raises(ValueError, match="finished"):
            retry.commit(1)
    with Journal(folder_url, round="b") as cleared:
        assert (cleared.result, cleared.restore(), Journal.read_result(folder_url)) == (None, None, None)
        assert cleared.voided == {"outputs": [1]}


def test_an_unfinished_journal_is_resumed_by_another_round(tmp_path):
    Journal(tmp_path, round="a").commit(1)
    assert Journal(tmp_path, round="b").restore() == 1


def test_a_refused_take_over_fences_nobody(tmp_path):
    def refuse():
        raise PermissionError("superseded")

    holder = Journal(tmp_path)
    with pytest.raises(PermissionError):
        Journal(tmp_path, before_claim=refuse)
    holder.commit(1)


def test_after_losing_a_claim_the_host_is_asked_again(tmp_path):
    rivals = []
    journal = Journal(tmp_path, before_claim=lambda: rivals.append(None if rivals else Journal(tmp_path)))
    assert (len(rivals), journal.generation) == (2, 2)


def test_an_unstorable_state_is_named_and_loses_nothing(tmp_path):
    journal, state = Journal(tmp_path), {"a": [1]}
    journal.commit(state)
    state["a"] += [2, deque()]
    with pytest.raises(UnstorableError, match=r"state\['a'\]\[2\] is of type collections.deque"):
        journal.commit(state)
    assert Journal.read(tmp_path) == {"a": [1]}
    journal.commit({"a": [1, 2]})
    assert Journal.read(tmp_path) == {"a": [1, 2]}


def test_a_change_that_a_refused_commit_saw_is_in_the_next(tmp_path):
    journal, state = Journal(tmp_path), [np.zeros(3), 1]
    journal.commit(state)
    state[0] += 1
    with pytest.raises(UnstorableError):
        journal.commit([state[0], deque()])
    journal.commit(state)
    assert Journal.read(tmp_path)[0].tolist() == [1, 1, 1]


def test_commits_hold_one_copy_of_an_array_that_all_changes(tmp_path):
    journal, weights = Journal(tmp_path), np.zeros(1 << 20)
    tracemalloc.start()
    try:
        for _ in range(8):
            weights += 1
            journal.commit(weights)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.2 * weights.nbytes


def test_a_pickle_is_loaded_only_where_that_is_allowed(tmp_path):
    Journal(tmp_path, allow_pickle=True).commit(deque([1]))
    for opening in (Journal.read, Journal):
        with pytest.raises(FormatError, match="allow_pickle=True"):
            opening(tmp_path)
    assert Journal(tmp_path, allow_pickle=True).restore() == deque([1])


class TestSize:
    def test_a_commit_is_as_small_as_the_change_also_after_a_resume(self, tmp_path):
        Journal(tmp_path).commit({"keys": [bytes(100_000)], "array": np.zeros(100_000)})
        journal = Journal(tmp_path)
        state = journal.restore()
        state["keys"].append(b"tail")
        state["array"][5] = 1
        journal.commit(state)
        snapshot, delta = entries(journal)
        assert (snapshot.size > 900_000, delta.size < 1500) == (True, True)

    def test_an_unchanged_state_writes_nothing(self, tmp_path):
        journal = Journal(tmp_path)
        journal.commit({"a": [1]})
        with recorded_operations(["create"]) as written:
            journal.commit({"a": [1]})
        assert written == []

    def test_stored_bytes_follow_the_state_not_the_commits(self, tmp_path):
        journal, array = Journal(tmp_path), np.zeros(20_000)
        for step in range(200):
            array[step * 50 : step * 50 + 2000] += 1
            journal.commit(array)
            assert sum(entry.size for entry in entries(journal)) < 2.1 * array.nbytes
        assert np.array_equal(Journal.read(tmp_path), array)

    def test_stored_bytes_fall_when_the_state_shrinks(self, tmp_path):
        journal = Journal(tmp_path)
        journal.commit({"step": 1, "cache": [bytes(100_000)] * 10})
        journal.commit({"step": 2, "cache": []})
        assert sum(entry.size for entry in entries(journal)) < 1000

    def test_a_state_that_changes_throughout_is_seldom_compared_until_it_settles(self, tmp_path):
        journal, array = Journal(tmp_path), np.zeros(20_000)
        with mock.patch.object(Tracker, "delta", autospec=True, side_effect=Tracker.delta) as compared:
            for _ in range(60):
                array += 1
                journal.commit(array)
                assert np.array_equal(Journal.read(tmp_path), array)
        assert compared.call_count < 10
        for _ in range(20):
            array[0] += 1
            journal.commit(array)
        assert entries(journal)[-1].size < 1500
        assert np.array_equal(Journal.read(tmp_path), array)

    def test_a_growing_list_is_rewritten_only_as_it_doubles(self, tmp_path):
        journal, keys, written = Journal(tmp_path), [], 0
        for _ in range(100):
            keys.append(os.urandom(20_000))
            journal.commit({"keys": keys})
            written += entries(journal)[-1].size
        assert written < 3.1 * 100 * 20_000


class TestBesideTheWork:
    def test_the_state_is_taken_at_once_and_written_later(self, tmp_path):
        journal, array, may_write = Journal(tmp_path), np.zeros(100_000), threading.Event()
        with before_each_operation(lambda _: may_write.wait(), ["create"]):
            journal.commit_later(array)
            array += 1
            assert Journal.read(tmp_path) is None
            assert not journal.due(1e-9)
            may_write.set()
            journal.close()
        assert not Journal.read(tmp_path).any()

    def test_a_failure_is_raised_by_the_next_call(self, tmp_path):
        journal = Journal(tmp_path)
        Journal(tmp_path)
        for next_call in (journal.flush, lambda: journal.commit_later(2), lambda: journal.finish({}), journal.close):
            journal.commit_later(1)
            with pytest.raises(FencedError):
                next_call()

    @pytest.mark.parametrize(("duration", "interval"), [(0.01, 5), (2, 40)])
    def test_slow_commits_become_rarer(self, tmp_path, monkeypatch, duration, interval):
        clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
        monkeypatch.setattr(journal_module, "time", clock)
        journal = Journal(tmp_path)
        with before_each_operation(lambda _: setattr(clock, "now", duration), ["create"]):
            journal.commit_later(1)
            journal.flush()
        clock.now = interval - 0.1
        assert (journal.due(5), journal.due(0)) == (False, True)
        clock.now = interval
        assert journal.due(5)


class TestOnS3:
    @pytest.mark.parametrize("kind", ["500", "timeout", "drop", "lost"])
    def test_commits_and_the_fence_survive_passing_errors(self, s3, kind):
        fault = s3.inject(kind, every=4, times=1000)
        older, state = Journal(s3.url), []
        for step in range(18):  # past a compaction
            state.append(step)
            older.commit(state)
        newer = Journal(s3.url)
        with pytest.raises(FencedError):
            older.commit([])
        assert (newer.restore(), newer.generation) == (state, 2)
        newer.finish({"done": True})
        assert (Journal.read_result(s3.url), entries(newer)) == ({"done": True}, [])
        assert fault.fired > 10

    def test_an_outage_is_an_error_and_never_a_fresh_start(self, s3):
        journal = Journal(s3.url)
        journal.commit([1])
        s3.inject("500", method="GET", match=".delta", times=1000)
        with pytest.raises(StorageError):
            Journal(s3.url)
        s3.faults.clear()
        assert Journal(s3.url).restore() == [1]

    def test_a_doubled_slash_after_the_bucket_loses_nothing(self, s3):
        Journal(f"{s3.url}//progress").commit(1)
        assert Journal.read(f"{s3.url}//progress") == Journal.read(f"{s3.url}/progress") == 1

    def test_a_commit_takes_two_requests(self, s3):
        journal = Journal(s3.url)
        s3.requests.clear()
        journal.commit(1)
        assert [request.method for request in s3.requests] == ["PUT", "GET"]

    def test_a_store_that_ignores_create_if_absent_is_refused_before_any_work(self, s3):
        s3.honours_create = False
        with pytest.raises(StorageError, match="ignores create-if-absent"):
            Journal(s3.url)
