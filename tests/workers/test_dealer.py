import os
import signal
from collections import deque
from itertools import count, groupby
from types import SimpleNamespace

import pytest

from airflow_pipeplugin.workers import dealer
from airflow_pipeplugin.workers.pool import Pool
from airflow_pipeplugin.workers.ticket import Ticket
from tests.workers.support import count_call


@pytest.fixture
def deal(monkeypatch):
    """Deals 400 items on a made-up clock. Of the last 200, gives the length of each turn and the most under way."""

    def deal(*, kin=lambda item: item // 8, seconds=0.001, nbytes=1000, workers=2):
        monkeypatch.setattr(dealer, "monotonic", count(step=seconds).__next__)
        hands = [SimpleNamespace(id=number) for number in range(workers)]
        dealing, window, given, most = dealer.Dealer(workers, 2, kin, 0.1), deque(), [], 0
        for item in range(400):
            while len(window) >= dealing.room:
                dealing.delivered(window.popleft())
            window.append(Ticket(item, item, dealing.worker_for(item, window, hands)))
            window[-1].nbytes = nbytes
            given.append(window[-1].worker.id)
            most = max(most, len(window)) if item >= 200 else 0
        return [len(list(turn)) for _, turn in groupby(given[200:])], most

    return deal


def test_quick_and_small_kin_go_to_one_worker(deal):
    turns, most = deal()
    assert {turn % 8 for turn in turns} == {0}
    assert sum(turns[::2]) == pytest.approx(100, abs=16)
    assert most == 18


@pytest.mark.parametrize("items", [{"kin": lambda _: None}, {"seconds": 0.2}, {"nbytes": 40 << 20}])
def test_unrelated_slow_or_large_items_are_not_read_further_ahead(deal, items):
    turns, most = deal(**items)
    assert set(turns) == {1}
    assert most == 4


def test_reading_ahead_shrinks_again_when_the_kin_have_passed(deal):
    assert deal(kin=lambda item: item // 8 if item < 100 else None)[1] == 4


@pytest.mark.parametrize("workers", [2, 16, 100])
def test_endless_kin_are_still_shared_out(deal, workers):
    turns, most = deal(kin=lambda _: "all", workers=workers, seconds=1e-6)
    assert max(turns) <= dealer.LONGEST_ROW
    assert most <= max(dealer.MOST_ITEMS, 2 * workers)


def test_a_dead_workers_row_is_redone_in_order(tmp_path):
    def work(item):
        if item == 150 and count_call(tmp_path / "calls") == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        yield item

    with Pool(lambda: work, workers=2, seed=0) as pool:
        assert [value for _, value in pool.stream(range(300), kin=lambda item: item // 8)] == list(range(300))
