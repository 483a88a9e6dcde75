"""Where a pass begins: where the first attempt began it, where the epoch before left off, or at the start."""

import logging

from airflow_pipeplugin.data.stream import InputChangedError
from airflow_pipeplugin.runtime.context.feed import Pass, Position
from airflow_pipeplugin.runtime.workspace import Unit

log = logging.getLogger(__name__)


class Starts:
    def __init__(self, frozen: dict[str, Position], carried: dict[str, Position], unit: Unit) -> None:
        self.frozen = frozen  # a position holds the list of files, so a retry reads no later arrivals
        self._carried, self._unit = carried, unit

    def open(self, current: Pass) -> None:
        if start := self.frozen.get(current.key):
            current.open(start)
        elif not self._carry_on(current):
            current.open(None)

    def freeze(self, current: Pass) -> bool:
        """Whether there is something new to commit."""
        if is_new := not current.place.within and current.key not in self.frozen:
            self.frozen[current.key] = current.position(aside=True)
        return is_new

    def _carry_on(self, current: Pass) -> bool:
        earlier, fresh = self._carried.get(current.key), current.setting
        if not earlier or earlier["exhausted"]:
            return False
        try:
            if current.open({**earlier, "index": 0}).has_next():
                return True
        except InputChangedError as error:
            log.warning("%s: the feed starts a new pass, because %s", self._unit, error)
        current.close()
        current.setting = fresh
        return False
