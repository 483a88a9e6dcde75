"""A pass over an indexed dataset, whose batches any worker can make."""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from airflow_pipeplugin.data.loader.epoch import Epoch
from airflow_pipeplugin.data.loader.order import Order
from airflow_pipeplugin.data.loader.recipe import Run


class IndexedEpoch(Epoch):
    _order: Order

    def has_next(self) -> bool:
        return len(self._order.run(self._consumed, 1)) > 0

    def _recover(self, failure: BaseException) -> None:
        """As with torch, a caller who has caught a batch's error may go on to the next batch."""
        if not self._batch_failed or not self.has_next():
            raise failure
        self._advance()
        self._batches, self._failure, self._batch_failed = self._generate(), None, False

    def _generate(self) -> Generator[Any]:
        with closing(self.pool.stream(self._runs(), describe=self._describe)) as values:
            for _, batch in values:
                yield batch
                del batch

    def _runs(self) -> Iterator[Run]:
        first = self._consumed
        while len(batches := self._order.run(first, self.pool.stride)):
            yield self._seed, first, batches
            first += len(batches)
