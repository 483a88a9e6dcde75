"""Where connections come from. The layers above supply them, so that the lower ones need no Airflow."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem


class Connections(Protocol):
    """Only a task's own process may call these, never one of its workers."""

    def connection(self, conn_id: str) -> Any: ...

    def filesystem(self, scheme: str, conn_id: str) -> AbstractFileSystem: ...


# Set when the package is imported.
provider: Callable[[], Connections]
