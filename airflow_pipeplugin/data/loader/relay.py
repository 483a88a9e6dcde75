"""A lane's state on its way to the loader, after each batch: whole while it is small, and from then on as deltas.

A delta takes longer to work out than a small batch does, and has to be applied. Of whole states, only the last matters.
"""

import pickle
from contextlib import suppress
from io import BytesIO
from typing import Any

from airflow_pipeplugin.state.codec import decode, encode
from airflow_pipeplugin.state.errors import UnstorableError
from airflow_pipeplugin.state.incremental import Delta, IncrementalWorkerState

WHOLE_BYTES = 32 << 10

type Update = bytes | Delta


class Sender:
    def __init__(self) -> None:
        self._chain: IncrementalWorkerState | None = None

    def update_to(self, state: dict[str, Any]) -> Update:
        if self._chain is None:
            with suppress(UnstorableError, RecursionError):  # a delta fails too, and gives the path to the culprit
                _Pickler(whole := BytesIO(), protocol=5).dump(state)
                if whole.tell() <= WHOLE_BYTES:
                    return whole.getvalue()
            self._chain = IncrementalWorkerState()
        return self._chain.generate_delta(state)


class Receiver:
    """Follows one sender. Until that has sent anything, the state is `initial`."""

    def __init__(self, initial: dict[str, Any] | None) -> None:
        self._initial = initial
        self._whole = b""
        self._chain: IncrementalWorkerState | None = None

    def apply(self, update: Update) -> None:
        if isinstance(update, bytes):
            self._whole = update
        else:
            self._chain = self._chain or IncrementalWorkerState()
            self._chain.apply_delta(update)

    def state(self) -> Any:
        if self._chain:
            return self._chain.get_state()
        return pickle.loads(self._whole) if self._whole else self._initial


class _Pickler(pickle.Pickler):
    """Leaves all but Python's plain types to the codec, so that a value comes out as it would from a delta."""

    def reducer_override(self, value: Any) -> Any:
        return NotImplemented if value is _decode else (_decode, (encode(value, allow_pickle=True),))


def _decode(data: bytes) -> Any:
    return decode(data, allow_pickle=True)
