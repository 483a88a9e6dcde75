"""Follows a task through its feeds and checkpoints, and commits where it stands.

A commit holds the task's memory, the position of each open feed, and a snapshot of the memory at the end of each
finished one. A feed around the innermost is saved as its *bookmark*: a recent position between two of its batches,
with a snapshot. `Replay` leads a retry back from all that, and nothing is committed until it has arrived.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from time import monotonic
from typing import Any

from airflow_pipeplugin.runtime.context import sites
from airflow_pipeplugin.runtime.context.checkpoints import Checkpoints
from airflow_pipeplugin.runtime.context.feed import Pass, Position
from airflow_pipeplugin.runtime.context.gate import Gate
from airflow_pipeplugin.runtime.context.memory import KEPT, Memory, Snapshot, draws
from airflow_pipeplugin.runtime.context.places import Nesting, Place
from airflow_pipeplugin.runtime.context.readers import unsaved_work
from airflow_pipeplugin.runtime.context.replay import ANOTHER_PATH, Replay
from airflow_pipeplugin.runtime.context.starts import Starts
from airflow_pipeplugin.runtime.context.values import Values
from airflow_pipeplugin.runtime.saver import Saver, StartOver

NO_WAY_BACK = "ctx.checkpoint() saves nothing here, since a retry could not find its way back"


class Tracker:
    def __init__(self, saver: Saver, memory: Memory, saved: dict[str, Any], carried: dict[str, Any]) -> None:
        """`saved` is the last commit, and `carried` is what the epoch before handed over. Either may be empty."""
        self.saver, self.memory = saver, memory
        unit = saver.reporter.note.unit
        self.nesting, self.gate, self.checkpoints = Nesting(), Gate(memory.folders, unit), Checkpoints()
        self.starts = Starts(saved.get("starts", {}), carried.get("feeds", {}), unit)
        self.replay = Replay(saved, memory, self._take_up) if "at" in saved else None
        # A loader's lanes follow from the workers that its feed had first, in whichever epoch and attempt that was.
        self.first_workers: dict[str, int] = {**carried.get("workers", {}), **saved.get("workers", {})}
        self._kept: dict[str, Any] = carried.get(KEPT, {})
        self._finished: dict[str, Position] = {}
        self._unopened: dict[str, Position] = {}  # feeds zipped with the interrupted one, until the retry opens them
        self._onward: dict[str, Position] = dict(carried.get("feeds", {}))  # where the next epoch carries on
        self._has_state = self._has_committed = False
        self._draws = draws()  # at the last feed or declaration
        self._points: set[str] = set()  # of the checkpoints outside feeds that have committed

    def place(self, kind: str, site: str = "") -> Place:
        place = self.nesting.next_place(kind)
        while site and self.replay and self.replay.was_elsewhere(place.key, site):
            place = self.nesting.next_place(kind)
        if not place.concurrent:
            for outer in self.nesting.open:
                outer.has_nested, outer.next_look = True, 0
        return place

    def declare(self, initial: Mapping[str, Any], *, keep: bool) -> Values:
        place = self.place("state")
        if place.concurrent and not keep:
            return Memory(self.memory.folders, self.memory.allow_pickle).declare(place.key, initial, {})
        key, saved = (KEPT, self._kept) if keep else (place.key, {})
        if self.replay and not place.concurrent and not place.within:
            saved = {**saved, **self.replay.commit["memory"]["values"].get(key, {})}
        values = self.memory.declare(key, initial, saved)
        if not place.concurrent:
            self._has_state = True
            self._passed(place)
        return values

    def folder(self) -> Path:
        place, folders = self.nesting.next_place("folder"), self.memory.folders
        if place.within or place.concurrent:
            return folders.new()
        # Code that has made checkpoints may now be skipped, and the files that it wrote must be there all the same.
        commit = self.replay.commit if self.replay else {}
        return folders.new(place.key, commit["memory"]["folders"].get(place.key) if commit.get("may_skip") else None)

    def begin(self, current: Pass) -> bool:
        """Open the pass where it belongs. False if an earlier attempt finished it."""
        if current.place.concurrent:
            self.starts.open(current)
            return True
        self.checkpoints.close()
        current.resumes = self._has_state and self._can_resume(current)
        if self.replay and current.resumes and not current.place.within:
            self.replay.reached_feed(current.key)
        drawn = {name: state for name, state in draws().items() if state != self._draws.get(name)}
        current.outset = {"counters": self.memory.counters(), "draws": drawn}
        if self.replay and self.replay.skip_if_finished(current):
            self._passed(current.place, current.site)
            return False
        position = self.replay.position_of(current) if self.replay else self._unopened.pop(current.key, None)
        if position is None:
            self.starts.open(current)
        elif sites.elsewhere(position["site"], current.label):
            raise StartOver(ANOTHER_PATH)
        else:
            current.open(position)
            current.bookmark = position if position.get("snapshot") else None
        self.nesting.open.append(current)
        if self.replay and position:
            self.replay.opened(current, position)
        if self.starts.freeze(current) and not self.replay:
            self._commit_start(current)
        return True

    def between_batches(self, current: Pass) -> None:
        self.gate.raise_held()
        after_nested = current.has_nested and current.next_look == 0
        current.next_look = monotonic() + self.saver.look_every
        if current.place.concurrent:
            return
        self._report(current)
        self.nesting.leave_batch(current, self._finished, self.memory.values)
        if self.replay:
            self.replay.between_batches(current)
        elif current.resumes:
            if after_nested or monotonic() >= current.next_bookmark:
                self._move_bookmark(current)
            if self.saver.due():
                self._commit_at(current)
        self.saver.termination.check()

    def end(self, current: Pass) -> None:
        current.end, current.bookmark = current.position(aside=True), None
        if current.limit is not None:
            self._onward[current.key] = current.end
        self._report(current)
        if current.resumes:
            self.nesting.leave_batch(current, self._finished, self.memory.values)
            if not current.place.within:
                self._finished[current.key] = {**current.end, "snapshot": self.memory.snapshot()}
            elif snapshot := self._affordable_snapshot():  # without one, a retry runs this inner feed again
                self._finished[current.key] = {**current.end, "snapshot": snapshot}
            self._passed(current.place, current.site)

    def cut_short(self, current: Pass) -> None:
        """By `break` or by an exception: there is no telling which."""
        self.gate.loop_was_left = True
        if current.stream:
            with self.gate.holding_errors():
                self.end(current)

    def checkpoint(self, site: sites.Site) -> None:
        if not self._has_state or not self.nesting.in_own_thread():
            return
        passes = self.nesting.open
        if self.replay:
            self.replay.at_checkpoint()
        elif passes:
            candidates = dict.fromkeys([passes[-1], passes[0]])  # the innermost; or, with zip, the first
            if not any(self._commit_at(at, wait=True) for at in candidates):
                self.gate.warn(NO_WAY_BACK)
        elif at := self.checkpoints.visit(site, self.memory.counters()):
            self._points.add(repr(at["point"]))
            self.checkpoints.when_sure(site, lambda: self._commit(at, {}, wait=True))
        else:
            self.gate.warn(NO_WAY_BACK)

    def can_commit_soon(self) -> bool:
        return not self.replay and any(current.resumes for current in self.nesting.open)

    def finish(self) -> dict[str, Any] | None:
        """The task's code has returned. This is what the next epoch needs."""
        self.gate.raise_held()
        if self.replay:
            self.replay.overshot()
        for current in self.nesting.open:  # passes that the task read with `next`
            if current.limit is not None:
                self._onward[current.key] = current.position(aside=True)
        kept = {**self._kept, **(self.memory.values[KEPT].save() if KEPT in self.memory.values else {})}
        carry = {KEPT: kept, "feeds": self._onward, "workers": self.first_workers}
        return carry if any(carry.values()) else None

    def close(self) -> None:
        self.checkpoints.close()
        if self.replay:
            self.replay.close()
        for unfinished in list(self.nesting.open):  # a traceback may hold on to an iterator
            unfinished.close()

    def _can_resume(self, current: Pass) -> bool:
        if work := unsaved_work(current.site, self.memory.by_name()):
            self.gate.warn(f"a retry reads the feed in {current.site[-1].code.co_name} from its start, because {work}")
        return not work

    def _take_up(self) -> None:
        """The retry stands where the commit was made."""
        assert self.replay
        commit, opened = self.replay.commit, {current.key for current in self.nesting.open}
        self._unopened = {key: position for key, position in commit["open"].items() if key not in opened}
        self._finished, self._onward, self._points = commit["finished"], commit["onward"], commit["points"]
        if "point" in commit["at"]:
            self.checkpoints.restore(commit["at"])
        self.replay, self._has_committed = None, True

    def _passed(self, place: Place, site: sites.Site = ()) -> None:
        """A checkpoint outside all feeds is known by the last declaration or feed before it."""
        if not place.within:
            self.checkpoints.close()
            self.checkpoints, self._draws = Checkpoints(place.key, site), draws()
            if self.replay:
                self.replay.passed(place.key)

    def _report(self, current: Pass) -> None:
        if self.nesting.open[:1] == [current]:
            self.saver.reporter.advance(current.progress())

    def _affordable_snapshot(self) -> Snapshot | None:
        return self.memory.snapshot() if not self.saver.every or self.memory.can_afford_snapshot() else None

    def _move_bookmark(self, current: Pass) -> None:
        """An old one stays true, and only makes a retry do more again."""
        is_first = not current.next_bookmark
        current.next_bookmark = monotonic() + self.saver.every
        is_zipped = current is not self.nesting.open[-1]
        if is_zipped or not (is_first or current.has_nested or self.memory.is_small):
            current.bookmark = None  # a large copy is not worth keeping for a feed with no other inside it
        elif (
            snapshot := self.memory.snapshot() if is_first and not current.place.within else self._affordable_snapshot()
        ):
            current.bookmark = {**current.position(aside=True), "snapshot": snapshot}

    def _commit_start(self, current: Pass) -> None:
        """So that a retry reads the same files, and snapshots do not pile up in memory."""
        if self._has_committed or not self.memory.is_small:
            self._commit_at(current)
        if not self._has_committed:
            self.saver.commit({"starts": self.starts.frozen, "workers": self.first_workers}, progress=False)

    def _commit_at(self, at: Pass, *, wait: bool = False) -> bool:
        passes = self.nesting.open
        if not self.nesting.can_stand_at(at) or not all(current.resumes for current in passes):
            return False
        positions = dict(self._unopened)
        for current in passes:
            if at in (current, passes[0]):
                positions[current.key] = current.position()
            elif current.bookmark and not self._unopened:
                positions[current.key] = {**current.bookmark, "until": current.index}
            else:
                return False
        if wait:
            self._report(passes[0])
        return self._commit({"feed": at.key}, positions, wait=wait)

    def _commit(self, at: dict[str, Any], positions: dict[str, Position], *, wait: bool) -> bool:
        if not self.gate.is_open():
            return False
        named = [*positions.values(), *self._finished.values()]
        self.memory.store(_snapshots(named))
        commit = {
            "at": at,
            "memory": self.memory.save(),
            "open": positions,
            "finished": self._finished,
            "starts": self.starts.frozen,
            "onward": self._onward,
            "workers": self.first_workers,
            "points": self._points,
            "may_skip": len(self._points) > ("point" in at),
        }
        folders, bookmarks = self.memory.folders, [current.bookmark for current in self.nesting.open]
        folders.needed.update(*(snapshot["needs"] for snapshot in _snapshots([*named, *bookmarks])))
        self.saver.commit(commit, wait=wait or folders.has_outdated())
        folders.delete_outdated()
        self._has_committed = True
        return True


def _snapshots(positions: Iterable[Position | None]) -> list[Snapshot]:
    return [position["snapshot"] for position in positions if position and position.get("snapshot")]
