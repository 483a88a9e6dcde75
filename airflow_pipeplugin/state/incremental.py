"""State that travels as deltas: one end generates them, and the other applies them in order."""

from dataclasses import dataclass, field
from typing import Any

from airflow_pipeplugin.state.codec import copy, decode
from airflow_pipeplugin.state.deltas.patches import apply
from airflow_pipeplugin.state.deltas.tracker import Tracker
from airflow_pipeplugin.state.errors import DeltaOrderError
from airflow_pipeplugin.state.frame import checksum_of

WORKER_FIELDS = ("worker_id", "dataset_state", "fetcher_state")
FETCHER_FIELDS = ("fetcher_ended", "dataset_iter_state")


@dataclass(frozen=True, slots=True)
class Delta:
    """A change to a state. It can be pickled, shares no memory with the state, and is falsy if nothing changed."""

    base: int  # how many changes came before it
    data: bytes = field(repr=False)

    def __len__(self) -> int:
        """Its size in bytes."""
        return len(self.data)


class IncrementalState:
    """One end of a chain of deltas. Both ends start from equal states.

    Deltas pass between a user's own processes, so objects that the codec does not know are pickled by default.
    """

    def __init__(self, initial: Any = None, *, allow_pickle: bool = True) -> None:
        self._allow_pickle = allow_pickle
        self._state = self._copy(initial)
        self._tracker: Tracker | None = Tracker(initial, allow_pickle=allow_pickle)
        self._changes = self._last_checksum = 0

    def generate_delta(self, new: Any) -> Delta:
        """Move on to a new state, which may be the old one changed in place."""
        tracker = self._tracker or Tracker(self._state, allow_pickle=self._allow_pickle)
        self._tracker = None  # unless it gets through
        delta = Delta(self._changes, b"".join(tracker.delta(new, follows=self._last_checksum)))
        self.apply_delta(delta)
        self._tracker = tracker
        return delta

    def apply_delta(self, delta: Delta) -> None:
        """Raises `DeltaOrderError`, and changes nothing, unless this is the next delta. Empty ones may be left out."""
        if not isinstance(delta, Delta):
            raise TypeError(f"apply_delta takes what generate_delta returned, not {type(delta).__name__}.")
        if delta.base != self._changes:
            fault = "an earlier delta is missing" if delta.base > self._changes else "it is repeated or comes too late"
            raise DeltaOrderError(
                f"This delta follows change {delta.base}, but the state is at change {self._changes}: {fault}. "
                "Apply each delta once, in the order that they were generated."
            )
        if not delta:
            return
        follows, patch = decode(delta.data, allow_pickle=self._allow_pickle)
        if follows != self._last_checksum:
            raise DeltaOrderError("This delta follows other deltas than those applied here. Apply one sender's only.")
        self._state = apply(self._state, patch)
        self._tracker, self._last_checksum = None, checksum_of(delta.data)
        self._changes += 1

    def get_state(self) -> Any:
        """A copy of the state, which is the caller's own."""
        return self._copy(self._state)

    def _copy(self, state: Any) -> Any:
        return copy(state, name="state", allow_pickle=self._allow_pickle)


class IncrementalWorkerState(IncrementalState):
    """The state of a data worker: `worker_id`, `dataset_state` and `fetcher_state`.

    The last is None, or holds `fetcher_ended` and `dataset_iter_state`. A field that is left out is None.
    The parent applies a delta when its batch is consumed, so that prefetched batches do not count.
    """

    def __init__(self, initial: dict[str, Any] | None = None, *, allow_pickle: bool = True) -> None:
        super().__init__(_worker_state(initial), allow_pickle=allow_pickle)

    def generate_delta(self, new: dict[str, Any] | None) -> Delta:
        return super().generate_delta(_worker_state(new))


def _worker_state(given: dict[str, Any] | None) -> dict[str, Any]:
    state = _with_fields({} if given is None else given, WORKER_FIELDS, "A worker's state")
    if state["fetcher_state"] is not None:
        state["fetcher_state"] = _with_fields(state["fetcher_state"], FETCHER_FIELDS, "fetcher_state")
    return state


def _with_fields(given: Any, fields: tuple[str, ...], what: str) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise TypeError(f"{what} must be None or a dict of {', '.join(fields)}, not {type(given).__name__}.")
    if unknown := [key for key in given if key not in fields]:
        raise ValueError(f"{what} has no field {unknown[0]!r}. Its fields are {', '.join(fields)}.")
    return given | {name: None for name in fields if name not in given}
