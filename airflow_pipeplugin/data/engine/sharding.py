"""The work of each phase of a sharded pipe. A shard is a range of the very chunks that one task would read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from airflow_pipeplugin.data.block import Block, Rejected
from airflow_pipeplugin.data.engine.assembly import Assembly, State
from airflow_pipeplugin.data.engine.barrier import spilling
from airflow_pipeplugin.data.engine.cursor import Cursor
from airflow_pipeplugin.data.engine.flow import Flow, Inlet
from airflow_pipeplugin.data.engine.masks import Deciding, Masked
from airflow_pipeplugin.data.engine.phases import PhaseStream, numbered
from airflow_pipeplugin.data.engine.streams import Collecting, publish, writing
from airflow_pipeplugin.data.engine.windows import share
from airflow_pipeplugin.data.engine.work import Finish, Position
from airflow_pipeplugin.data.stages.dedup import Dedup
from airflow_pipeplugin.data.stages.seen import HashLog, Seen
from airflow_pipeplugin.data.stream import Progress, Setting

if TYPE_CHECKING:
    from airflow_pipeplugin.data.dataset import Dataset
    from airflow_pipeplugin.data.pipe import Pipe


class Sharding:
    def __init__(self, pipe: Pipe, setting: Setting, shards: int, earlier: Mapping[str, Sequence[Any]]) -> None:
        self._setting, self._shards, self._earlier = setting, shards, earlier
        self._assembly = Assembly(pipe, setting, earlier["freeze"][0] if "freeze" in earlier else None)
        self._writing = writing(pipe, setting)
        self._dedups = [step for step in self._assembly.steps if isinstance(step.stage, Dedup)]
        # The first phase lists the input here. Each read checks its own file, so no shard needs to look at them all.
        units = self._assembly.units(self._assembly.segment(self._writing), self._writing, verify=False)
        assert units is not None
        self._units = units

    def freeze(self) -> PhaseStream:
        return _AtOnce(self._assembly.state)

    def hash(self, turn: int, shard: int, state: State | None) -> PhaseStream:
        """Run the stages up to a dedup, and stage the records beside their hashes, so that no function runs twice."""
        return _Shard(self._flow(turn, shard, spilling(self._setting), state), self._setting, state)

    def decide(self, turn: int, state: State | None) -> PhaseStream:
        seen = self._seen(turn, state["seen"] if state else None)
        return Deciding(seen, self._earlier[numbered("hash", turn)], self._setting, state)

    def write(self, shard: int, state: State | None) -> PhaseStream:
        return _Shard(self._flow(len(self._dedups), shard, self._writing, state), self._setting, state)

    def publish(self) -> PhaseStream:
        return _AtOnce(self._publish)

    def _publish(self) -> Dataset:
        written = list(self._earlier["write"])
        decided = [self._earlier[numbered("decide", turn)][0] for turn in range(len(self._dedups))]
        for turn, result in enumerate(decided):
            self._seen(turn, result["seen"])
        rejected = [fields for result in written for fields in result["rejected"]]
        limit = self._assembly.limit
        limit.check_count(len(rejected), [Rejected(*fields) for fields in rejected])
        limit.check_fraction(len(rejected), sum(result["read"] for result in decided[:1] or written))

        def read_again(position: Position) -> Block:
            shard = next(number for number, result in enumerate(written) if position in dict(result["parts"]))
            return self._inlet(len(decided), shard, None).read_again(position)

        return publish(self._assembly, [part for result in written for part in result["parts"]], rejected, read_again)

    def _flow(self, turn: int, shard: int, finish: Finish, state: State | None) -> Flow:
        ends = [0, *(step.number + 1 for step in self._dedups), None]
        state = state["flow"] if state else None
        return Flow(
            self._inlet(turn, shard, state["inlet"] if state else None),
            self._assembly.steps[ends[turn] : ends[turn + 1]],
            finish,
            self._setting,
            state,
            limit=replace(self._assembly.limit, whole=False),
            find=self._assembly.places.find,
            make_decider=lambda _, saved: HashLog(saved, self._setting),
        )

    def _inlet(self, turn: int, shard: int, state: State | None) -> Inlet:
        if turn:
            return Masked(self._earlier[numbered("decide", turn - 1)][0]["masks"][shard], self._setting, state)
        return Cursor(self._units, state, share(len(self._units), shard, self._shards))

    def _seen(self, turn: int, state: State | None) -> Seen:
        seen = self._assembly.decider(self._dedups[turn], state)
        assert isinstance(seen, Seen)
        return seen


class _Shard(Collecting):
    def result(self) -> State:
        result: State = {"parts": self.parts, "rejected": self.rejected, "read": self.flow.read}
        for hashes in self.flow.deciders.values():
            assert isinstance(hashes, HashLog)
            hashes.flush()
            result["hashes"] = hashes.state()
        return result


@dataclass
class _AtOnce:
    """A phase that is a single step."""

    result: Callable[[], Any]

    def __next__(self) -> None:
        raise StopIteration

    def has_next(self) -> bool:
        return False

    def state(self) -> State:
        return {}

    def progress(self) -> Progress:
        return Progress()

    def close(self) -> None:
        pass
