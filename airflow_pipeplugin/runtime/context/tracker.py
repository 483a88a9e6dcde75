"""Follows a task through its feeds and checkpoints, commits where it stands, and leads a retry back there.

A retry runs the function from the top and *catches up*. Finished feeds yield nothing, and each leaves the generators
and the small values as they were at its end (its *mark*). A feed that encloses the interrupted one starts again from
its *anchor*, a recent point between two of its batches. At the point of the commit everything is put back, which
undoes whatever was applied twice on the way.
"""

from collections.abc import Mapping
from time import monotonic
from typing import Any

from airflow_pipeplugin.runtime.context import sites
from airflow_pipeplugin.runtime.context.feed import Pass, Position
from airflow_pipeplugin.runtime.context.gate import Gate
from airflow_pipeplugin.runtime.context.memory import KEPT, Memory
from airflow_pipeplugin.runtime.context.places import Nesting, Place
from airflow_pipeplugin.runtime.context.starts import Starts
from airflow_pipeplugin.runtime.context.values import Values
from airflow_pipeplugin.runtime.saver import Saver, StartOver

ASTRAY = (
    "the retry took another path through the task's code. It runs from the top and finished feeds yield nothing, so "
    "a loop around a feed should start at its beginning, not at a saved value"
)


class Tracker:
    def __init__(self, saver: Saver, memory: Memory, saved: dict[str, Any] | None, carried: dict[str, Any]) -> None:
        self.saver, self.memory, self.carried = saver, memory, carried
        unit = saver.reporter.note.unit
        self.nesting, self.gate = Nesting(), Gate(memory.folders, unit)
        self.starts = Starts(saved["starts"] if saved else {}, carried.get("feeds", {}), unit)
        # A loader's lanes follow from the workers that its feed had first, in whichever epoch and attempt that was.
        self.first_workers: dict[str, int] = {**carried.get("workers", {}), **(saved or {}).get("workers", {})}
        self.goal = saved if saved and "at" in saved else None  # the commit to catch up with
        self.finished: dict[str, Position] = {}
        self.waiting: dict[str, Position] = {}  # feeds that advance beside the interrupted one, until they are opened
        self.onward: dict[str, Position] = dict(carried.get("feeds", {}))  # where the next epoch carries on
        self.anchors: dict[Pass, tuple[float, Position | None]] = {}  # for the passes that resume
        self.declared = self.has_progress = False
        self.last_event, self.last_site = "", sites.Site()
        self.checkpoints: dict[str, int] = {}  # how often each was passed since the last event; 0 for one in a loop

    def place(self, kind: str, site: str = "") -> Place:
        place = self.nesting.next_place(kind)
        finished = self.goal["finished"] if self.goal and site else {}
        while place.key in finished and sites.elsewhere(finished[place.key]["site"], site):
            place = self.nesting.next_place(kind)  # the task's own `if` has skipped a finished feed
        if not place.concurrent:
            for outer in self.nesting.open:
                outer.next_look = 0
        return place

    def declare(self, initial: Mapping[str, Any], *, keep: bool) -> Values:
        place = self.place("state")
        if place.concurrent and not keep:
            return Memory(self.memory.folders, self.memory.allow_pickle).declare(place.key, initial)
        key = KEPT if keep else place.key
        new = initial.keys() - (vars(self.memory.values[key].namespace).keys() if key in self.memory.values else set())
        values = self.memory.declare(key, initial)
        committed = self.goal["memory"]["values"].get(key) if self.goal and not place.concurrent else None
        saved = {**(self.carried.get(KEPT, {}) if keep else {}), **(committed or {})}
        assigned = {name for name in saved.keys() - vars(values.namespace).keys() if not saved[name]["declared"]}
        values.restore({name: entry for name, entry in saved.items() if name in new | assigned})
        if not place.concurrent:
            self.declared = True
            self._passed(place)
        return values

    def begin(self, current: Pass) -> bool:
        """Open the pass where it belongs. False if an earlier attempt finished it."""
        key, goal = current.key, self.goal
        if current.place.concurrent:
            self.starts.open(current)
            return True
        current.counters = self.memory.counters()
        earlier = goal and (goal["finished"].get(key) or goal["open"].get(key))
        if earlier and not self.memory.has_replayed(earlier["counters"]):
            raise StartOver(ASTRAY)
        if end := (goal["finished"] if goal else self.finished).get(key):
            current.skip(end)
            if goal:
                self.memory.go_to_mark(end["mark"])
            self._passed(current.place, current.site)
            return False
        if goal and self.declared and "feed" not in goal["at"] and not current.place.within:
            self.check_arrived()
        self._open(current, earlier or self.waiting.pop(key, None))
        if goal and earlier:
            current.counters = earlier["counters"]
            if key == goal["at"]["feed"]:
                self._arrive()
            else:
                self.memory.go_to_mark(earlier["mark"])
        if self.starts.freeze(current):
            self._freeze(current)
        return True

    def between_batches(self, current: Pass) -> None:
        self.gate.raise_held()
        now, nested = monotonic(), current.next_look == 0
        current.next_look = now + self.saver.look_every
        if current.place.concurrent:
            return
        if current is self.nesting.open[0]:
            self.saver.reporter.advance(current.progress())
        self.nesting.leave_batch(current, self.finished, self.memory.values)
        if self.goal:
            if current.index >= self.goal["open"].get(current.key, {}).get("until", float("inf")):
                raise StartOver(ASTRAY)
        elif current in self.anchors:
            if nested or now - self.anchors[current][0] >= self.saver.every:
                self.anchors[current] = now, self._anchor(current)
            if self.saver.due():
                self._commit_at(current)
        self.saver.termination.check()

    def end(self, current: Pass) -> None:
        current.end = current.position(aside=True)
        if current.limit is not None:
            self.onward[current.key] = current.end
        if self.nesting.open[:1] == [current]:
            self.saver.reporter.advance(current.progress())
        if current in self.anchors:
            self.nesting.leave_batch(current, self.finished, self.memory.values)
            self.finished[current.key] = {**current.end, "mark": self.memory.mark()}
            self._passed(current.place, current.site)

    def cut_short(self, current: Pass) -> None:
        """By `break` or by an exception: there is no telling which."""
        self.gate.loop_was_left = True
        if current.stream:
            with self.gate.holding_errors():
                self.end(current)

    def forget(self, current: Pass) -> None:
        if current in self.nesting.open:
            self.nesting.open.remove(current)
        self.anchors.pop(current, None)

    def checkpoint(self, site: sites.Site) -> None:
        if not self.declared or not self.nesting.in_own_thread():
            return
        if passes := self.nesting.open:
            candidates = dict.fromkeys([passes[-1], passes[0]])  # the innermost; or, with zip, the first
            if not self.goal and not any(self._commit_at(at, wait=True) for at in candidates):
                self.gate.warn("ctx.checkpoint() saves nothing here, since a retry could not find its way back")
            return
        label = sites.label(site)
        repeats = sites.in_loop(site, without=() if label in self.checkpoints else self.last_site)
        hits = self.checkpoints.pop(label, 0) + 1
        self.checkpoints[label] = 0 if repeats else hits
        if not self.goal or self._is_new_checkpoint(label):
            self._commit({"after": self.last_event, "checkpoints": self.checkpoints}, {}, wait=True)

    def _is_new_checkpoint(self, label: str) -> bool:
        """One in a loop follows new work, since the values tell the loop where to go on. Any other was seen before."""
        assert self.goal
        at = self.goal["at"]
        if at.get("after") != self.last_event:
            return False
        hits, is_last = at["checkpoints"].get(label), label == next(reversed(at["checkpoints"]))
        if hits is None or (is_last and not hits):
            self._adopt()
            return True
        self.memory.restore(self.goal["memory"], final=False)
        if is_last and hits == self.checkpoints[label]:
            self._arrive()
        return False

    def check_arrived(self) -> None:
        """The task is past the point of the commit. It may have skipped that, if it is a checkpoint behind an `if`."""
        if self.goal and self.goal["at"].get("after") != self.last_event:
            raise StartOver(ASTRAY)
        if self.goal:
            self._adopt()

    def finish(self) -> None:
        """The task's code has returned, perhaps in the middle of a pass that it read with `next`."""
        self.gate.raise_held()
        self.check_arrived()
        for current in self.nesting.open:
            if current.limit is not None:
                self.onward[current.key] = current.position(aside=True)

    def carry(self) -> dict[str, Any]:
        """What the next epoch needs."""
        kept = {**self.carried.get(KEPT, {}), **(self.memory.values[KEPT].save() if KEPT in self.memory.values else {})}
        carry = {KEPT: kept, "feeds": self.onward, "workers": self.first_workers}
        return carry if any(carry.values()) else {}

    def _open(self, current: Pass, position: Position | None) -> None:
        if position is None:
            self.starts.open(current)
        elif sites.elsewhere(position["site"], sites.label(current.site)):
            raise StartOver(ASTRAY)
        else:
            current.open(position)
        self.nesting.open.append(current)
        if self.declared:
            self.anchors[current] = (0, position if position and "mark" in position else None)

    def _anchor(self, current: Pass) -> Position | None:
        """There is none while another feed advances beside this one."""
        alone = current is self.nesting.open[-1]
        return {**current.position(aside=True), "mark": self.memory.mark()} if alone else None

    def _freeze(self, current: Pass) -> None:
        if self.has_progress:
            self._commit_at(current)
        elif not self.goal:
            self.saver.commit({"starts": self.starts.frozen, "workers": dict(self.first_workers)}, progress=False)

    def _passed(self, place: Place, site: sites.Site = ()) -> None:
        """A checkpoint outside all feeds is known by the last declaration or feed before it."""
        if place.within:
            return
        if self.goal and self.goal["at"].get("after") == self.last_event:
            self._adopt()
        self.last_event, self.last_site, self.checkpoints = place.key, site, {}
        if self.goal and self.goal["at"].get("after") == place.key:
            self.memory.restore(self.goal["memory"], final=False)

    def _arrive(self) -> None:
        assert self.goal
        self.memory.restore(self.goal["memory"])
        self._adopt()

    def _adopt(self) -> None:
        assert self.goal
        opened = {current.key for current in self.nesting.open}
        self.waiting = {key: position for key, position in self.goal["open"].items() if key not in opened}
        self.finished, self.onward = self.goal["finished"], self.goal["onward"]
        self.goal, self.has_progress = None, True

    def _commit_at(self, at: Pass, *, wait: bool = False) -> bool:
        passes = self.nesting.open
        if not self.nesting.can_stand_at(at) or any(current not in self.anchors for current in passes):
            return False
        positions = dict(self.waiting)
        for current in passes:
            if at in (current, passes[0]):
                positions[current.key] = current.position()
            elif (anchor := self.anchors[current][1]) and not self.waiting:
                positions[current.key] = {**anchor, "until": current.index}
            else:
                return False
        if wait:
            self.saver.reporter.advance(passes[0].progress())
        return self._commit({"feed": at.key}, positions, wait=wait)

    def _commit(self, at: dict[str, Any], positions: dict[str, Position], *, wait: bool) -> bool:
        if not self.gate.is_open():
            return False
        folders = self.memory.folders
        feeds: dict[str, Any] = {
            "starts": self.starts.frozen,
            "open": positions,
            "finished": self.finished,
            "onward": self.onward,
        }
        feeds["workers"] = dict(self.first_workers)
        self.saver.commit({**feeds, "at": at, "memory": self.memory.save()}, wait=wait or folders.has_outdated())
        folders.delete_outdated()
        self.has_progress = True
        return True
