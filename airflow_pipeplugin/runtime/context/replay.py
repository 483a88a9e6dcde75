"""A retry's way back to the last commit.

It runs the function from the top. A finished feed yields nothing, and leaves the task's memory as it was at the
feed's end. A feed around the interrupted one goes back to its bookmark. At the place of the commit, all is put back.
"""

from collections.abc import Callable
from typing import Any

from airflow_pipeplugin.runtime.context import sites
from airflow_pipeplugin.runtime.context.checkpoints import Watch
from airflow_pipeplugin.runtime.context.feed import Pass, Position
from airflow_pipeplugin.runtime.context.memory import Memory, draws
from airflow_pipeplugin.runtime.saver import StartOver

ANOTHER_PATH = (
    "the retry took another path through the task's code. It runs from the top and finished feeds yield nothing, so "
    "code around a feed should not depend on saved values, and a loop around one should start at its beginning"
)
NO_SNAPSHOT = "a feed ended while a file in ctx.folder() was open, or with a value that cannot be stored"


class Replay:
    def __init__(self, commit: dict[str, Any], memory: Memory, on_arrival: Callable[[], None]) -> None:
        self.commit, self._memory, self._on_arrival = commit, memory, on_arrival
        self._watch: Watch | None = None
        self._draws = draws()  # at the last feed or declaration
        self._is_from_snapshot = False  # else the code has run on the values of the commit
        self._exact: set[tuple[str, str]] = set()  # the counters that a snapshot has set

    def was_elsewhere(self, key: str, site: str) -> bool:
        """Whether the finished feed of this key is not the one at this site, so the task's own code has skipped it."""
        return key in self.commit["finished"] and sites.elsewhere(self.commit["finished"][key]["site"], site)

    def reached_feed(self, key: str) -> None:
        """One that resumes, and is inside no other."""
        if key not in self.commit["finished"] and key not in self.commit["open"]:
            self.overshot()

    def overshot(self) -> None:
        """The task's code has skipped the place of the commit. It may skip a checkpoint, if it did nothing since."""
        point, memory = self.commit["at"].get("point"), self.commit["memory"]
        if not point or point["may_leave"] or self._has_drawn() or not self._memory.holds(memory):
            raise StartOver(ANOTHER_PATH)
        self.arrive()

    def skip_if_finished(self, current: Pass) -> bool:
        if end := self.commit["finished"].get(current.key):
            self._check_outset(current, end)
            current.skip(end)
            self._restore_snapshot(end)
        return bool(end)

    def position_of(self, current: Pass) -> Position | None:
        """Where the pass stood, if it was open at the commit."""
        position: Position | None = self.commit["open"].get(current.key)
        if position:
            self._check_outset(current, position)
            current.outset = position["outset"]
        return position

    def opened(self, current: Pass, position: Position) -> None:
        if current.key == self.commit["at"]["feed"]:
            self.arrive()
        else:
            self._restore_snapshot(position)

    def between_batches(self, current: Pass) -> None:
        if current.index >= self.commit["open"].get(current.key, {}).get("until", float("inf")):
            raise StartOver(ANOTHER_PATH)

    def passed(self, key: str) -> None:
        """The task is past a declaration or a feed that is inside no other feed."""
        if self._watch:
            raise StartOver(ANOTHER_PATH)
        self._draws = draws()
        if self.commit["at"].get("after") == key:
            self._watch = Watch(self.commit["at"]["point"], self._restore_but_generators, self._arrive_at_checkpoint)

    def at_checkpoint(self) -> None:
        if self._watch and self._watch.is_at_point():
            self._arrive_at_checkpoint()

    def arrive(self) -> None:
        self.close()
        self._memory.restore(self.commit["memory"], final=True)
        del self.commit["memory"]  # the commit lasts as long as the task
        self._on_arrival()

    def close(self) -> None:
        if self._watch:
            self._watch.stop()
            self._watch = None

    def _has_drawn(self) -> bool:
        return draws() != self._draws

    def _arrive_at_checkpoint(self) -> None:
        """If earlier work was skipped, so were its draws, and whatever was drawn after it is wrong."""
        if self.commit["may_skip"] and not self._is_from_snapshot and self._has_drawn():
            raise StartOver(ANOTHER_PATH)
        self.arrive()

    def _restore_but_generators(self) -> None:
        self._memory.restore({**self.commit["memory"], "generators": None})

    def _restore_snapshot(self, position: Position) -> None:
        if position.get("snapshot") is None:
            raise StartOver(NO_SNAPSHOT)
        self._memory.restore_snapshot(position["snapshot"])
        self._is_from_snapshot = True
        self._exact, self._draws = set(self._memory.counters()), draws()

    def _check_outset(self, current: Pass, earlier: Position) -> None:
        """The code that led here must have counted and drawn as it did the first time, or have drawn nothing."""
        now, then = current.outset, earlier["outset"]
        miscounted = any(now["counters"].get(name) != then["counters"].get(name) for name in self._exact)
        if miscounted or any(then["draws"].get(name, state) != state for name, state in now["draws"].items()):
            raise StartOver(ANOTHER_PATH)
