"""`ctx.feed`: passes over a pipe or a loader, with a chance to commit between any two batches."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from airflow_pipeplugin.data.stream import InputChangedError, Progress, Setting, Stream, Streamable
from airflow_pipeplugin.runtime.context import sites
from airflow_pipeplugin.runtime.saver import StartOver
from airflow_pipeplugin.state import codec
from airflow_pipeplugin.workers.seeds import derive

if TYPE_CHECKING:
    from airflow_pipeplugin.runtime.context.tracker import Tracker

Position = dict[str, Any]  # "seed", "index", and the stream's "state", which is bytes once it is set aside


class Feed:
    """The batches of a pipe or a loader. Each loop over it is a pass of its own."""

    def __init__(self, source: Streamable, setting: Setting, batches: int | None, tracker: Tracker) -> None:
        self.source, self.setting, self.batches, self.tracker = source, setting, batches, tracker
        self._pass: Pass | None = None

    def __iter__(self) -> Iterator[Any]:
        self._pass = Pass(self)
        return self._pass.batches()

    @property
    def index(self) -> int:
        """How many batches this epoch has been given, the current one included. A retry carries the count on."""
        return self._pass.index if self._pass else 0

    @property
    def exhausted(self) -> bool:
        """Whether the last batch of the data has been delivered."""
        return self._pass is not None and self._pass.is_exhausted()


class Pass:
    """One loop over a feed. The tracker decides where it opens, and is told of each gap between two batches."""

    def __init__(self, feed: Feed) -> None:
        self.source, self.limit, self.tracker = feed.source, feed.batches, feed.tracker
        self.site = sites.here()
        self.label = sites.label(self.site)
        self.place = self.tracker.place("feed" if self.limit is None else "batches", self.label)
        self.key = self.place.key
        first_workers = partial(self.tracker.first_workers.setdefault, sites.path(self.site))
        self.setting = replace(feed.setting, seed=derive(feed.setting.seed, self.key), first_workers=first_workers)
        self.index = 0
        self.next_look = self.next_bookmark = 0.0  # times
        self.resumes = False  # else a retry reads it again from its start
        self.has_nested = False  # whether the loop's body has begun a feed or declared state
        self.bookmark: Position | None = None
        self.outset: dict[str, Any] = {}  # as the pass began: the task's "counters", and its latest "draws"
        self.stream: Stream | None = None
        self.end: Position | None = None
        self.exhausted: bool | None = None  # None until someone needs to know

    def batches(self) -> Iterator[Any]:
        try:
            if not self.tracker.begin(self):
                return
            assert self.stream
            prepare = getattr(self.stream, "prepare", bool)  # a shuffle may have to stage its input first
            while prepare():
                self.tracker.between_batches(self)
            fetch, limit = self.stream.__next__, self.limit
            while True:
                if monotonic() >= self.next_look:
                    self.tracker.between_batches(self)
                if self.index == limit:
                    break
                try:
                    batch = fetch()
                except StopIteration:
                    break
                self.index += 1
                yield batch
            self.exhausted = self.index != limit or not self.stream.has_next()
            self.tracker.end(self)
        except GeneratorExit:
            self.tracker.cut_short(self)
        except InputChangedError as error:
            raise StartOver(str(error)) from error
        finally:
            self.tracker.nesting.leave(self)
            self.close()

    def open(self, position: Position | None) -> Stream:
        """Carry on from a position, or start the data."""
        if position:
            self.setting, self.index = replace(self.setting, seed=position["seed"]), position["index"]
        self.stream = self._open(self.setting, position)
        return self.stream

    def close(self) -> None:
        if self.stream:
            self.stream.close()
            self.stream = None

    def skip(self, end: Position) -> None:
        """Stand where an earlier attempt ended this pass, if the input is still what it read."""
        self.setting, self.index = replace(self.setting, seed=end["seed"]), end["index"]
        self.end, self.exhausted = end, end["exhausted"]
        self._open(replace(self.setting, workers=0), end).close()

    def position(self, *, aside: bool = False) -> Position:
        """After the last batch delivered. Unless it is set `aside`, it holds only until the next."""
        assert self.stream
        state: Any = self.stream.state()
        if aside:
            state = codec.encode(state, name="the feed's position", allow_pickle=self.setting.allow_pickle)
        return {
            "seed": self.setting.seed,
            "index": self.index,
            "state": state,
            "exhausted": self.exhausted,
            "site": self.label,
            "outset": self.outset,
        }

    def progress(self) -> Progress:
        assert self.stream
        progress = self.stream.progress()
        return progress if self.limit is None else replace(progress, fraction=self.index / self.limit)

    def is_exhausted(self) -> bool:
        if self.stream:
            return not self.stream.has_next()
        if self.exhausted is None and self.end:  # the loop was left early
            with closing(self._open(self.setting, self.end)) as stream:
                self.exhausted = not stream.has_next()
        return bool(self.exhausted)

    def _open(self, setting: Setting, position: Position | None) -> Stream:
        state = position["state"] if position else None
        if isinstance(state, bytes):
            state = codec.decode(state, allow_pickle=setting.allow_pickle)
        else:  # a commit's arrays are not yet built
            state = codec.copy(state, allow_pickle=setting.allow_pickle)
        return self.source.open(replace(setting, parts=setting.parts and setting.parts / str(setting.seed)), state)
