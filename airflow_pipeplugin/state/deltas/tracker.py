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
        self._shadow, self._allow_pickle = _remember(state), allow_pickle

    def delta(self, state: Any) -> list[Bytes]:
        """The encoded patch that leads to this state. Empty if nothing changed."""
        try:
            patch, shadow = compare(self._shadow, state)
            pieces = self.whole(patch) if patch else []
        except (UnstorableError, RecursionError):
            pass
        else:
            self._shadow = shadow
            return pieces
        # Only the whole state can give the path to the culprit. If it does encode, the patch was merely too deep.
        self.whole(state)
        pieces, self._shadow = self.whole(["new", state]), _remember(state)
        return pieces

    def whole(self, value: Any) -> list[Bytes]:
        """A value encoded in full."""
        return encode_pieces(value, name="state", allow_pickle=self._allow_pickle)

    def rough_size(self) -> int:
        return rough_size(self._shadow)


def _remember(state: Any) -> Any:
    try:
        return capture(state)
    except RecursionError:
        return object()  # like nothing else, so that a state too deep to follow is sent whole
