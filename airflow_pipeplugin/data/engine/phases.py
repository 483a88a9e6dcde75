"""A sharded pipe as phases, each of which the runtime runs as a task: freeze, (hash, decide)..., write, publish."""

from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from airflow_pipeplugin.data.stages.dedup import Dedup
from airflow_pipeplugin.data.stream import Setting, Stream

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from airflow_pipeplugin.data.pipe import Pipe


class Phase(NamedTuple):
    name: str
    mapped: bool  # runs once for each shard


class PhaseStream(Stream, Protocol):
    def result(self) -> Any:
        """What later phases need, once the stream has ended. The last phase gives the `Dataset`."""


def phases(pipe: Pipe) -> list[Phase]:
    found = [Phase("freeze", False)]
    for turn in range(sum(isinstance(stage, Dedup) for stage in pipe.stages)):
        found += [Phase(numbered("hash", turn), True), Phase(numbered("decide", turn), False)]
    return [*found, Phase("write", True), Phase("publish", False)]


def numbered(name: str, turn: int) -> str:
    return f"{name}_{turn + 1}" if turn else name


def open_phase(
    pipe: Pipe,
    phase_name: str,
    setting: Setting,
    state: dict[str, Any] | None,
    *,
    shard: int | None,
    shards: int,
    earlier: Mapping[str, Sequence[Any]],
) -> PhaseStream:
    """`earlier` has each earlier phase's results, in shard order. A mapped phase reads only those of unmapped ones."""
    from airflow_pipeplugin.data.engine.sharding import Sharding  # DAG files ask for `phases`, and must parse quickly

    if problem := pipe.shard_problem():
        raise ValueError(problem)
    sharding = Sharding(pipe, setting, shards, earlier)
    kind, _, number = phase_name.partition("_")
    turn = int(number or 1) - 1
    match kind:
        case "freeze":
            return sharding.freeze()
        case "hash":
            return sharding.hash(turn, shard or 0, state)
        case "decide":
            return sharding.decide(turn, state)
        case "write":
            return sharding.write(shard or 0, state)
    return sharding.publish()
