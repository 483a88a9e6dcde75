"""Telling a store's passing errors from its lasting ones."""

import logging
import time
from collections.abc import Callable

from airflow_pipeplugin.state.errors import StorageError

log = logging.getLogger(__name__)


PAUSES = (0.2, 1.0, 4.0)  # seconds before each further try; the store's client has quick retries of its own
PASSING_STATUSES = {408, 409, 429, 500, 502, 503, 504}  # 409: another conditional write to the key is under way
PASSING_WORDS = ("Timeout", "Connection", "Payload", "IncompleteRead", "HTTPClient")  # clients have their own classes


def with_retries[T](request: Callable[[], T], url: str) -> T:
    """Make a request that is safe to repeat."""
    pauses = iter(PAUSES)
    while True:
        try:
            return request()
        except Exception as error:
            if not _is_passing(error):
                if isinstance(error, OSError) and not error.filename and url not in str(error):
                    error.add_note(f"The request was for {url}.")
                raise
            if (pause := next(pauses, None)) is None:
                raise StorageError(f"{url} still fails after {len(PAUSES) + 1} tries: {error}") from error
            log.warning("Trying %s again in %s s: %s", url, pause, error)
        time.sleep(pause)


def http_status(error: BaseException) -> int | None:
    """The status of the reply behind an error, which fsspec's filesystems keep as its cause."""
    cause = error.__cause__ or error
    if isinstance(response := getattr(cause, "response", None), dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")  # type: ignore[no-any-return]
    statuses = (getattr(cause, name, None) for name in ("status", "status_code", "code"))
    return next((status for status in statuses if isinstance(status, int)), None)


def _is_passing(error: BaseException) -> bool:
    if http_status(error) in PASSING_STATUSES:
        return not isinstance(error, FileExistsError)
    classes = type(error).__mro__ + type(error.__cause__).__mro__
    return any(word in cls.__name__ for cls in classes for word in PASSING_WORDS)
