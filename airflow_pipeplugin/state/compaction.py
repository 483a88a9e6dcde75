"""Whether a journal's next entry is a delta or a snapshot."""

from typing import Any, Literal

from airflow_pipeplugin.state.codec import encode_pieces
from airflow_pipeplugin.state.deltas.tracker import Tracker
from airflow_pipeplugin.state.frame import checksum_of
from airflow_pipeplugin.state.storage import Bytes

MOST_DELTAS = 512  # after one snapshot
ENTRY_COST = 4096  # what a file costs to keep and to read back, in bytes
SMALL = 16 * ENTRY_COST  # too little to be worth saving
DENSE_STREAK = 3  # so many deltas in a row of over half the state show that comparing is wasted
LONGEST_PAUSE = 16  # snapshots in a row before deltas get another try

Encoded = tuple[Literal["snapshot", "delta"], list[Bytes]]


class Chain:
    """A snapshot and the deltas since. They may weigh as much as it does, so a journal is at most twice its state.

    While most of the state changes each time, as a model's weights do, it is neither copied nor compared.
    """

    def __init__(self, *, allow_pickle: bool) -> None:
        self._allow_pickle = allow_pickle
        self._tracker: Tracker | None = None
        self._last_checksum = self._snapshot_bytes = self._snapshot_rough_size = 0
        self._deltas = self._delta_bytes = 0  # since the snapshot
        self._dense_deltas = self._pause = 0

    def extend(self, state: Any) -> Encoded:
        """The entry that leads to this state. It has no pieces if nothing changed."""
        if not self._tracker:
            return self.restart(state)
        delta = self._tracker.delta(state, follows=self._last_checksum)
        size = sum(map(len, delta))
        self._dense_deltas = self._dense_deltas + 1 if size > max(SMALL, self._snapshot_bytes // 2) else 0
        if not delta:
            return "delta", []
        if self._dense_deltas >= DENSE_STREAK:
            del delta  # it may hold copies from a GPU
            self._pause = min(2 << (self._dense_deltas - DENSE_STREAK), LONGEST_PAUSE)
            return self.restart(state)
        self._deltas += 1
        self._delta_bytes += max(size, ENTRY_COST)
        too_long = self._deltas > MOST_DELTAS or self._delta_bytes > max(self._snapshot_bytes, SMALL)
        has_shrunk = 4 * self._tracker.rough_size() + ENTRY_COST < self._snapshot_rough_size
        if too_long or has_shrunk:
            del delta
            return self._snapshot(state)
        self._last_checksum = checksum_of(delta[0])
        return "delta", delta

    def restart(self, state: Any) -> Encoded:
        """A snapshot that owes nothing to earlier entries."""
        self._tracker = None
        if self._pause:
            self._pause -= 1
        else:
            self._tracker = Tracker(state, allow_pickle=self._allow_pickle)
        return self._snapshot(state)

    def _snapshot(self, state: Any) -> Encoded:
        pieces = encode_pieces(state, name="state", allow_pickle=self._allow_pickle)
        self._last_checksum, self._snapshot_bytes = checksum_of(pieces[0]), sum(map(len, pieces))
        self._snapshot_rough_size = self._tracker.rough_size() if self._tracker else 0
        self._deltas = self._delta_bytes = 0
        return "snapshot", pieces
