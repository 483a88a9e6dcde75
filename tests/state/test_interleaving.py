"""Attempts that are alive at once, switched at every storage operation."""

import itertools
import os
import random
from dataclasses import dataclass, field

import pytest

from airflow_pipeplugin.state import FencedError, Journal, compaction
from airflow_pipeplugin.state.entries import Entries
from airflow_pipeplugin.state.log import Log
from tests.support.faults import interleave

SCHEDULES = 250


@dataclass
class Attempt:
    """What an attempt was told. A state is the list of all the commits that led to it."""

    generation: int
    since: int  # attempts that share this carry on one another's work
    restored: list
    acknowledged: list = field(default_factory=list)
    finished: bool = False


class Story:
    def __init__(self, folder, seed):
        self.folder, self.rng = folder, random.Random(seed)
        self.attempts, self.too_late, self.seen = [], set(), []

    def attempt(self):
        try:
            journal = Journal(self.folder, round=self.rng.choice("aab"))
            if journal.result is None:
                self.work(journal)
        except FencedError:
            pass

    def work(self, journal):
        state = journal.restore() or []
        claim = Log(journal.storage / "head").read(journal.generation)
        me = Attempt(journal.generation, claim["since"], list(state))
        self.attempts.append(me)
        for step in range(self.rng.randrange(8)):
            state.append((me.generation, step))
            superseded = any(other.generation > me.generation for other in self.attempts)
            if superseded:
                self.too_late.add(state[-1])
            try:
                journal.commit(state)
            except FencedError:
                continue  # a stubborn attempt tries again
            assert not superseded, "a commit began after the take-over, and succeeded"
            me.acknowledged = list(state)
        if self.rng.random() < 0.2:
            me.finished = True
            journal.finish({"generation": me.generation})
            assert not any(other.generation == me.generation + 1 for other in self.attempts)

    def watch(self):
        for _ in range(3):
            known = max((attempt.acknowledged for attempt in self.attempts), key=len, default=[])
            state = Journal.read(self.folder) or []
            self.seen.append(state)
            if not any(attempt.finished for attempt in self.attempts):
                assert state[: len(known)] == known, "a reader missed a commit"

    def play(self, seed):
        actors = [self.attempt] * self.rng.choice([2, 3])
        interleave([*actors, self.watch], seed)
        self.attempt()
        for older, newer in itertools.combinations(sorted(self.attempts, key=lambda attempt: attempt.generation), 2):
            if older.since == newer.since:
                for settled in (older.restored, older.acknowledged):
                    assert newer.restored[: len(settled)] == settled, "a commit was lost"
            else:
                assert all(generation > newer.since for generation, _ in newer.restored), "a fresh start was not fresh"
        for state in self.seen + [attempt.restored for attempt in self.attempts]:
            assert not self.too_late.intersection(state), "a commit began after the take-over, and counted"


@pytest.fixture
def play(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)

    def play(most_deltas):
        monkeypatch.setattr(compaction, "MOST_DELTAS", most_deltas)
        for seed in range(SCHEDULES):
            Story(tmp_path / str(seed), seed).play(seed)

    return play


WITH_AND_WITHOUT_COMPACTION = pytest.mark.parametrize("most_deltas", [1, 100])


@WITH_AND_WITHOUT_COMPACTION
def test_no_schedule_loses_a_commit_or_lets_a_late_one_count(play, most_deltas, caplog):
    caplog.set_level("WARNING")
    play(most_deltas)
    assert caplog.text == "", "a race passed for damage"


@WITH_AND_WITHOUT_COMPACTION
def test_it_fails_without_the_fence_check(play, most_deltas, monkeypatch):
    monkeypatch.setattr(Journal, "check", lambda _: None)
    with pytest.raises(AssertionError, match="commit"):
        play(most_deltas)


@WITH_AND_WITHOUT_COMPACTION
def test_it_fails_if_the_fence_is_checked_before_the_write(play, most_deltas, monkeypatch):
    check, write = Journal.check, Journal._write
    monkeypatch.setattr(Journal, "check", lambda _: None)
    monkeypatch.setattr(Journal, "_write", lambda journal, *args: (check(journal), write(journal, *args)))
    with pytest.raises(AssertionError, match="commit"):
        play(most_deltas)


def test_it_fails_if_a_take_over_writes_no_snapshot(play, monkeypatch):
    create, delete_below = Entries.create, Entries.delete_below
    monkeypatch.setattr(Entries, "create", lambda self, entry, data: entry.number > 1 and create(self, entry, data))
    monkeypatch.setattr(Entries, "delete_below", lambda self, entry: entry.number != 1 and delete_below(self, entry))
    with pytest.raises(AssertionError, match="counted"):
        play(0)
