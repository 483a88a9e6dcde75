"""The sending end of a chain of deltas, for workers and journals alike."""

from contextlib import suppress
from typing import Any

from airflow_pipeplugin.state.codec import encode_pieces
from airflow_pipeplugin.state.deltas.shadows import capture, compare, rough_size
from airflow_pipeplugin.state.errors import UnstorableError
from airflow_pipeplugin.state.storage import Bytes


class Tracker:
    """Remembers the last state that it was shown. After a call that raises, it is of no more use."""

    def __init__(self, state: Any, *, allow_pickle: bool) -> None:
        self._shadow, self._allow_pickle = _remember(state), allow_pickle

    def delta(self, state: Any, *, follows: int) -> list[Bytes]:
        """The encoded delta that leads to this state, which it may share memory with. Empty if nothing changed.

        `follows` is the checksum of what came before, so that a delta cannot be applied in another chain.
        """
        with suppress(UnstorableError, RecursionError):
            patch, shadow = compare(self._shadow, state)
            pieces = self._encode([follows, patch]) if patch else []
            self._shadow = shadow
            return pieces
        # Only the whole state can give the path to the culprit. If it does encode, the patch was merely too deep.
        self._encode(state)
        pieces, self._shadow = self._encode([follows, ["new", state]]), _remember(state)
        return pieces

    def rough_size(self) -> int:
        return rough_size(self._shadow)

    def _encode(self, value: Any) -> list[Bytes]:
        return encode_pieces(value, name="state", allow_pickle=self._allow_pickle)


def _remember(state: Any) -> Any:
    try:
        return capture(state)
    except UnstorableError, RecursionError:
        return object()  # like nothing else: the state is encoded whole, which works or names the culprit
