"""The sending end of a chain of deltas, for workers and journals alike."""

from typing import Any

from airflow_pipeplugin.state.codec import encode_pieces
from airflow_pipeplugin.state.deltas.shadows import capture, compare, rough_size
from airflow_pipeplugin.state.errors import UnstorableError
from airflow_pipeplugin.state.storage import Bytes


class Tracker:
    """Remembers the last state that it was shown. A call that raises leaves it as it was.

    The pieces that it returns may share memory with the state.
    """

    def __init__(self, state: Any, *, allow_pickle: bool) -> None:
        self._shadow, self._allow_pickle = capture(state), allow_pickle

    def delta(self, state: Any) -> list[Bytes]:
        """The encoded patch that leads to this state. Empty if nothing changed."""
        try:
            patch, shadow = compare(self._shadow, state)
            pieces = self._encode(patch) if patch else []
        except (UnstorableError, RecursionError):
            pass
        else:
            self._shadow = shadow
            return pieces
        # Only the whole state can give the path to the culprit. If it does encode, the patch was merely too deep.
        self._encode(state)
        pieces, self._shadow = self._encode(["new", state]), capture(state)
        return pieces

    def snapshot(self, state: Any) -> list[Bytes]:
        """The whole state, encoded."""
        pieces = self._encode(state)
        self._shadow = compare(self._shadow, state)[1]
        return pieces

    def rough_size(self) -> int:
        return rough_size(self._shadow)

    def _encode(self, value: Any) -> list[Bytes]:
        return encode_pieces(value, name="state", allow_pickle=self._allow_pickle)
