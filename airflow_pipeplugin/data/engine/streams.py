"""A pipe's two kinds of pass: one that feeds its records to the caller, and one that writes them."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import astuple
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, Self

from airflow_pipeplugin.data.block import Block, Place, Rejected, unpin
from airflow_pipeplugin.data.engine.assembly import Assembly, State
from airflow_pipeplugin.data.engine.flow import Flow, Output
from airflow_pipeplugin.data.engine.work import Finish, Position
from airflow_pipeplugin.data.stages.batch import Batch
from airflow_pipeplugin.data.stages.rows import END_OF_INPUT, ByIndex
from airflow_pipeplugin.data.stream import Progress, Setting

if TYPE_CHECKING:
    from airflow_pipeplugin.data.dataset import Dataset
    from airflow_pipeplugin.data.pipe import Pipe
    from airflow_pipeplugin.data.sinks.ahead import Ahead

log = logging.getLogger(__name__)

Part = tuple[Position | list[str] | None, Any]  # the chunk or its pinned files, and what was staged for it


class Feeding:
    """Its position is the chunks that are committed, and a count of the records delivered from the next one."""

    def __init__(self, pipe: Pipe, setting: Setting, state: State | None) -> None:
        if pipe.remembers and setting.parts is not None:  # in a task; by itself, a pipe shows all there is
            raise ValueError("only_new and across_runs need a sink: write the records in a task of their own first")
        self._assembly = Assembly(pipe, setting, state)
        self._flow = self._assembly.flow(Finish(Block.records), state["flow"] if state else None)
        self._earlier: int = state["earlier"] if state else 0
        self._used: int = state["used"] if state else 0
        self._batch_size = prod(stage.size for stage in pipe.stages if isinstance(stage, Batch))
        self._ahead: deque[Output] = deque()
        self._records: list[Any] = []  # of the first output ahead, once it has been reached
        self._error: Exception | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        used = self._used
        if used + 1 < len(self._records):
            self._used = used + 1
            return self._records[used]
        return self._next_at_border()

    def has_next(self) -> bool:
        return self._used < len(self._records) or self._look_ahead() or self._error is not None

    def prepare(self) -> bool:
        """Do a little of the staging that a shuffle may need before its first record. False once none is left."""
        return not self._flow.done and self._flow.inlet.prepare()

    def state(self) -> State:
        return {**self._assembly.state(), "flow": self._flow.state(), "earlier": self._earlier, "used": self._used}

    def progress(self) -> Progress:
        fraction = self._flow.fraction(self._used / len(self._records) if self._records else 0)
        return Progress(self._earlier + self._used * self._batch_size, self._flow.rejected, fraction)

    def close(self) -> None:
        self._flow.close()

    def _look_ahead(self) -> bool:
        """Fetch outputs until one has a record to deliver. An error waits until that record is asked for."""
        while not self._ahead or self._ahead[-1].result.records <= (self._used if len(self._ahead) == 1 else 0):
            try:
                self._ahead.append(next(self._flow.outputs))
            except StopIteration:
                return False
            except Exception as error:
                self._error = error
        return True

    def _next_at_border(self) -> Any:
        found = self._look_ahead()
        self._commit_spent()
        if not found:
            raise self._error or StopIteration
        self._records = self._ahead[0].result.value
        record = self._records[self._used]
        self._used += 1
        self._commit_spent()
        return record

    def _commit_spent(self) -> None:
        while self._ahead and self._ahead[0].result.records <= self._used and not self._ahead[0].result.failed:
            output = self._ahead.popleft()
            self._flow.commit(output)
            self._earlier, self._used, self._records = self._earlier + output.result.unbatched, 0, []
            for rejected in output.result.rejected:
                log.warning("Skipped %s", rejected)


class Collecting:
    """Runs a flow whose workers stage their records. Its items are ticks, one for each chunk."""

    def __init__(self, flow: Flow, setting: Setting, state: State | None) -> None:
        self.flow, self._on_staged = flow, setting.on_staged
        self.parts: list[Part] = list(state["parts"]) if state else []
        self.rejected: list[tuple[Any, ...]] = list(state["rejected"]) if state else []
        self._records: int = state["records"] if state else 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> None:
        if self.flow.done:
            raise StopIteration
        if self.flow.inlet.prepare():
            return
        output = next(self.flow.outputs)
        self.flow.commit(output)
        self._records += output.result.records
        self.rejected.extend(astuple(rejected)[:4] for rejected in output.result.rejected)
        if output.result.value is not None:
            self.parts.append((output.result.files or output.item.position, output.result.value))
            if self.flow.finish.is_sink:
                name, *_ = output.result.value
                self._on_staged(name)

    def has_next(self) -> bool:
        return not self.flow.done

    def state(self) -> State:
        return {"flow": self.flow.state(), "parts": self.parts, "rejected": self.rejected, "records": self._records}

    def progress(self) -> Progress:
        return Progress(self._records, len(self.rejected), self.flow.fraction())

    def close(self) -> None:
        self.flow.close()


class Writing(Collecting):
    def __init__(self, pipe: Pipe, setting: Setting, state: State | None) -> None:
        from airflow_pipeplugin.data.sinks.ahead import Ahead

        assert pipe.sink is not None
        self._assembly = Assembly(pipe, setting, state)
        super().__init__(self._assembly.flow(writing(pipe, setting), state["flow"] if state else None), setting, state)
        self._ahead = Ahead(pipe.sink, setting)

    def __next__(self) -> None:
        known = len(self.parts)
        super().__next__()
        if len(self.parts) > known:  # not sooner, as workers had better be forked before a thread starts
            self._ahead.follow(self.parts)

    def state(self) -> State:
        return {**self._assembly.state(), **super().state()}

    def publish(self) -> Dataset:
        assert self.flow.done
        with closing(self):
            self.flow.close()
            return publish(self._assembly, self.parts, self.rejected, self.flow.inlet.read_again, self._ahead)

    def close(self) -> None:
        with closing(self._ahead):
            super().close()


def writing(pipe: Pipe, setting: Setting) -> Finish:
    from airflow_pipeplugin.data.sinks.staging import Pocket

    assert pipe.sink is not None
    write = partial(pipe.sink.write, parts=setting.staging, generation=setting.generation, pocket=Pocket())
    return Finish(write, writes=True, is_sink=True, arrow=pipe.sink.arrow, load=pipe.sink.prepare)


def publish(
    assembly: Assembly,
    parts: Sequence[Part],
    rejected: Sequence[tuple[Any, ...]],
    read_again: Callable[[Position], Block],
    ahead: Ahead | None = None,
) -> Dataset:
    from airflow_pipeplugin.data.sinks import publish as sinks

    def locate(part: int, origin: int) -> Place:
        source = parts[part][0]
        if isinstance(source, list):
            return assembly.places.find(unpin(source, origin))
        if not source:
            return END_OF_INPUT
        block = read_again(source)
        return assembly.places.find(ByIndex(block.origins, block.locate)(origin))

    pipe = assembly.pipe
    assert pipe.sink is not None
    assembly.remember()
    staged, bad = [part for _, part in parts], [Rejected(*fields) for fields in rejected]
    return sinks.publish(pipe.sink, staged, bad, assembly.setting, add=pipe.remembers, locate=locate, ahead=ahead)
