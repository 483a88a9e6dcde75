"""`only_new` and `across_runs`."""

import pytest

from airflow_pipeplugin import read_jsonl
from airflow_pipeplugin.data.stream import InputChangedError
from airflow_pipeplugin.state.storage import Storage
from tests.support.pipes import jsonl, numbers, setting_in, write, write_in_shards


class Nights:
    def __init__(self, folder, shards=1):
        self.folder, self.shards = folder, shards
        (folder / "in").mkdir()
        self.pipe = self.reading(only_new=True)

    def reading(self, only_new):
        source = read_jsonl(self.folder / "in/*.jsonl", only_new=only_new)
        return source.dedup("n", across_runs=True).write_jsonl(self.folder / "out")

    def arrive(self, name, *values):
        jsonl(self.folder / "in" / f"{name}.jsonl", [{"n": n} for n in values])

    def setting(self, run):
        return setting_in(self.folder / run, memory=Storage.at(self.folder / "memory"), run_key=run)

    def run(self, run):
        if self.shards > 1:
            return numbers(write_in_shards(self.pipe, self.setting(run), self.shards))
        return numbers(write(self.pipe, self.setting(run), stops=[1]))

    def work_without_publishing(self, run):
        stream = self.pipe.open(self.setting(run))
        list(stream)
        return stream

    def everything(self):
        return sorted(numbers(read_jsonl(self.folder / "out")))


@pytest.fixture(params=[1, 2], ids=["one task", "shards"])
def nights(tmp_path, request):
    nights = Nights(tmp_path, request.param)
    nights.arrive("a", 1, 2, 2)
    assert nights.run("monday") == [1, 2]
    return nights


def test_each_night_adds_only_new_files_and_keys(nights):
    nights.arrive("b", 2, 3)
    assert nights.run("tuesday") == [3]
    assert nights.run("wednesday") == []
    nights.arrive("a", 1, 2, 4, 5)
    assert nights.run("thursday") == [4, 5]
    assert nights.everything() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("only_new", [True, False])
def test_a_rerun_sees_what_it_saw_then_and_replaces_only_its_own_parts(nights, only_new):
    nights.pipe = nights.reading(only_new)
    nights.arrive("b", 2, 3)
    assert nights.run("tuesday") == [3]
    nights.arrive("c", 4)
    assert (nights.run("monday"), nights.run("tuesday")) == ([1, 2], [3])
    assert nights.run("wednesday") == [4]
    assert nights.everything() == [1, 2, 3, 4]


def test_a_rerun_reads_its_mended_file(nights):
    nights.arrive("a", 1, 7, 8, 9)
    assert nights.run("monday") == [1, 7, 8, 9]
    nights.arrive("b", 2, 7)
    assert nights.run("tuesday") == [2]


def test_a_night_that_fails_takes_nothing(nights):
    nights.arrive("b", 3)
    nights.work_without_publishing("tuesday")
    assert nights.run("wednesday") == [3]


def test_of_two_overlapping_runs_the_later_starts_over(nights):
    nights.arrive("b", 3)
    slow = nights.work_without_publishing("tuesday")
    assert nights.run("wednesday") == [3]
    with pytest.raises(InputChangedError, match="wednesday"):
        slow.publish()
    assert nights.run("tuesday") == []
    assert nights.everything() == [1, 2, 3]


def test_publishing_again_after_a_crash_reuses_the_entry(nights):
    nights.arrive("b", 3)
    stream = nights.work_without_publishing("tuesday")
    stream.publish()
    assert numbers(nights.pipe.open(nights.setting("tuesday"), stream.state()).publish()) == [3]
    assert nights.everything() == [1, 2, 3]


def test_a_feed_cannot_remember(tmp_path):
    with pytest.raises(ValueError, match="need a sink"):
        read_jsonl(tmp_path, only_new=True).open(Nights(tmp_path).setting("monday"))


def test_pipes_that_run_alone_into_different_folders_remember_apart(tmp_path):
    new = jsonl(tmp_path / "a.jsonl", [{"n": 1}], only_new=True)
    sizes = [len(new.write_jsonl(tmp_path / name).run(workspace=tmp_path / "work")) for name in ("x", "y", "x")]
    assert sizes == [1, 1, 0]
