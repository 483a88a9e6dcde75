"""A run of stages on one pool of workers, in the parent: it decides ahead, and commits what has been delivered."""

import os
import pickle
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from airflow_pipeplugin.data.block import Block
from airflow_pipeplugin.data.engine.limit import Limit
from airflow_pipeplugin.data.engine.parcel import Carried
from airflow_pipeplugin.data.engine.places import Find
from airflow_pipeplugin.data.engine.slices import Shelf
from airflow_pipeplugin.data.engine.work import Finish, Item, Position, Reader, Result, Step, Work
from airflow_pipeplugin.data.stages.base import MOST_QUESTIONS, Decider, Scan, any_function, map_leaves
from airflow_pipeplugin.data.stream import Setting
from airflow_pipeplugin.workers.errors import located
from airflow_pipeplugin.workers.packing import dumps
from airflow_pipeplugin.workers.pool import Pool


class Inlet:
    """Where a flow's chunks come from. `items` runs ahead; only `commit` moves the state."""

    upstream: Sequence[Flow] = ()  # the flows that make its records
    bad_is_skipped = False  # its chunks' bad records were skipped upstream, and are only passed on

    def prepare(self) -> bool:
        """Do a little of what must be done before the first item. Returns False once nothing is left."""
        return any(flow.inlet.prepare() for flow in self.upstream if not flow.done)

    def reader(self) -> Reader:
        raise NotImplementedError

    def items(self) -> Iterator[Item]:
        raise NotImplementedError

    def commit(self, item: Item) -> None:
        raise NotImplementedError

    def read_again(self, position: Position) -> Block:
        """A committed chunk, to name a place in an error. Never asked of an inlet whose chunks are carried."""
        raise NotImplementedError

    def state(self) -> dict[str, Any]:
        raise NotImplementedError

    def fraction(self, within: float = 0) -> float | None:
        """How much is done, given the share of the next chunk that has been delivered."""
        raise NotImplementedError

    def close(self) -> None:
        for flow in self.upstream:
            flow.close()


class Output(NamedTuple):
    """A chunk's result, with all that committing it changes."""

    item: Item
    result: Result
    changes: dict[int, Any]

    def without_value(self) -> Output:
        """All that `commit` needs, for holding on to without the records."""
        return Output(self.item, self.result._replace(value=None), self.changes)


class Flow:
    def __init__(
        self,
        inlet: Inlet,
        steps: Sequence[Step],
        finish: Finish,
        setting: Setting,
        state: dict[str, Any] | None,
        *,
        limit: Limit,
        find: Find,
        make_decider: Callable[[Step, Any], Decider],
    ) -> None:
        self._resumed = state is not None
        state = state or {
            "token": setting.parts and os.urandom(8).hex(),
            "scans": {},
            "read": 0,
            "rejected": 0,
            "done": False,
        }
        self.inlet, self.finish = inlet, finish
        self._steps, self._setting, self._limit, self._find = steps, setting, limit, find
        self._calls_functions = any_function(step.stage for step in steps)
        self._token: str = state.get("token", "")  # tells the slices of this pass from those before a start-over
        self.read: int = state["read"]
        self.rejected: int = state["rejected"]
        self.done: bool = state["done"]
        self._read_ahead = self.read
        self.deciders = {
            turn: make_decider(step, state["scans"].get(turn))
            for turn, step in enumerate(steps)
            if isinstance(step.stage, Scan)
        }
        self._changes: dict[Position | None, dict[int, Any]] = {}  # for each item ahead, by turn
        self.outputs = self._outputs()

    def commit(self, output: Output) -> None:
        """Outputs are committed in order. One that failed never is, so a retry meets its chunk again."""
        if output.result.failed:
            return
        for turn, change in output.changes.items():
            self.deciders[turn].commit(change)
        if output.item.position is not None:
            self.inlet.commit(output.item)
        self.read = self._read_ahead if output.result.last else self.read + output.result.read
        self.rejected += len(output.result.rejected)
        self.done = output.result.last

    def state(self) -> dict[str, Any]:
        return {
            "inlet": self.inlet.state(),
            "scans": {turn: decider.state() for turn, decider in self.deciders.items()},
            "read": self.read,
            "rejected": self.rejected,
            "done": self.done,
            "token": self._token,
        }

    def fraction(self, within: float = 0) -> float | None:
        return 1.0 if self.done else self.inlet.fraction(within)

    def close(self) -> None:
        try:
            self.outputs.close()
        finally:
            self.inlet.close()

    def _outputs(self) -> Generator[Output]:
        if self.done:
            return
        while self.inlet.prepare():
            pass
        if self.finish.load:
            self.finish.load()
        rejected, setting = self.rejected, self._setting
        with Pool(self._work(), workers=setting.workers or 0, seed=setting.seed) as pool:
            items = chain(self._items(), [Item()])
            for item, result in pool.stream(
                items,
                decide=self._decide,
                describe=self._describe,
                kin=attrgetter("held"),
                row_seconds=self._row_seconds(),
            ):
                if self.finish.passes_on and self._calls_functions:
                    result = result._replace(value=self._as_if_sent(result.value, item))
                self._read_ahead += result.read
                rejected += len(result.rejected)
                setting.on_rejected(result.rejected)
                self._limit.check_count(rejected, result.rejected)
                output = Output(item._replace(chunk=None), result, self._changes.pop(item.position, {}))
                if result.last and not result.failed:
                    break
                yield output
        self.inlet.close()
        if self.inlet.upstream and item.position is None:  # all that the sources gave has come through
            self._read_ahead = sum(flow._read_ahead for flow in self.inlet.upstream)
        self._limit.check_fraction(rejected, self._read_ahead)
        yield output

    def _items(self) -> Iterator[Item]:
        items = self.inlet.items()
        if not isinstance(self.inlet.reader(), Carried):
            return items
        return (item._replace(chunk=self._as_if_sent(item.chunk, item)) for item in items)

    def _as_if_sent(self, records: Any, item: Item) -> Any:
        """Records may share a list, say. With no workers too, a change to it must stay within one chunk."""
        try:
            return records if self._setting.workers else pickle.loads(dumps(records))
        except Exception as error:
            error.add_note("The records of a mix or a shuffle are copied. Keep to values that can be pickled.")
            raise located(error, f"while working on {self._describe(item)}")  # noqa: B904 - it is the same error

    def _row_seconds(self) -> float:
        """A long row spares reads, but may leave workers idle at the end. That pays where reading is all the work."""
        return 0.1 if self._calls_functions else 2.0

    def _work(self) -> Work:
        steps = [
            Step(number, replace(stage, args=map_leaves(self._setting.resolve, stage.args)))
            for number, stage in self._steps
        ]
        inlet, seed, skipping = self.inlet, self._setting.seed, self._limit.skipping
        return Work(inlet.reader(), steps, self.finish, seed, skipping, inlet.bad_is_skipped, self._find, self._shelf())

    def _shelf(self) -> Shelf | None:
        parts, allow_pickle = self._setting.parts, self._setting.allow_pickle
        if parts is None:
            return None
        if self._resumed:
            return Shelf.of_earlier_attempts(parts, self._token, allow_pickle)
        return Shelf(parts, self._token, allow_pickle, {})

    def _decide(self, item: Item, question: int, summary: Any) -> Any:
        turn = question // MOST_QUESTIONS
        answer, change = self.deciders[turn].decide(summary)
        self._changes.setdefault(item.position, {})[turn] = change
        return answer

    def _describe(self, item: Item) -> str:
        reader = self.inlet.reader()
        if isinstance(reader, Carried) and item.chunk:
            return f"{self._find(reader.read(item.chunk).place(0))} and {len(item.chunk) - 1} more records"
        return "the end of the input" if item.position is None else reader.describe(item.chunk)
