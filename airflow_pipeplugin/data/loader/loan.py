"""The user's own dataset, where it keeps a position and is read in the user's process."""

import copy
from typing import Any, Self

from airflow_pipeplugin.data.loader.datasets import is_stateful, load


class Loan:
    """Lets a loader read the object itself instead of a copy, and still come back to its start."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.up_to_date = False  # it stands where the loader's last pass left it, so no state need be loaded
        self._origin = copy.deepcopy(dataset.state_dict())

    @classmethod
    def of(cls, dataset: Any) -> Self | None:
        """None for a dataset with no state, or with none before it is iterated."""
        try:
            return cls(dataset) if is_stateful(dataset) else None
        except Exception:
            return None

    def rewind(self) -> None:
        load(self.dataset, self._origin)
        self.up_to_date = False
