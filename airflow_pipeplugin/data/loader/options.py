"""The arguments of a loader, checked."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from types import GenericAlias
from typing import Any

from airflow_pipeplugin.arguments import as_seconds, whole_number
from airflow_pipeplugin.data.libraries import is_torch
from airflow_pipeplugin.data.loader.datasets import is_iterable, is_stateful


@dataclass(eq=False, repr=False)
class Options:
    dataset: Any
    batch_size: int | None = 1
    shuffle: bool | None = False
    sampler: Iterable[Any] | None = None
    batch_sampler: Iterable[Any] | None = None
    num_workers: int = 0
    collate_fn: Callable[[Any], Any] | None = None
    pin_memory: bool = False
    drop_last: bool = False
    timeout: float | timedelta = 0
    worker_init_fn: Callable[[int], object] | None = None
    multiprocessing_context: Any = None
    generator: Any = None
    _: KW_ONLY
    prefetch_factor: int | None = None
    persistent_workers: bool = False
    pin_memory_device: str = ""
    in_order: bool = True  # batches always are
    snapshot_every_n_steps: int | None = 1  # every position is exact
    seed: int | None = None
    tensors: bool | None = None
    lanes: int | None = None

    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    def __post_init__(self) -> None:
        self._defaults: list[Any] = []
        self._check()
        if (torch := sys.modules.get("torch.utils.data")) and not self.iterable and self.batch_sampler is None:
            self._show_default_samplers(torch)

    def _show_default_samplers(self, torch: Any) -> None:
        """For programs that look at them, as in `len(loader.sampler)`. We work the order out without them."""
        if self.sampler is None:
            kind = torch.RandomSampler if self.shuffle and len(self.dataset) else torch.SequentialSampler
            self.sampler = kind(self.dataset)
            self._defaults.append(self.sampler)
        if self.batch_size:
            self.batch_sampler = torch.BatchSampler(self.sampler, int(self.batch_size), bool(self.drop_last))
            self._defaults.append(self.batch_sampler)

    def _check(self) -> None:
        for name, least in {"batch_size": 1, "num_workers": 0, "prefetch_factor": 1, "lanes": 1}.items():
            if (value := getattr(self, name)) is not None:
                whole_number(name, value, least)
        if self.timeout_seconds < 0:
            raise ValueError(f"timeout must not be negative, and is {self.timeout!r}")
        if self.start_method not in (None, "fork", "spawn", "forkserver"):
            raise ValueError(f"multiprocessing_context must be 'fork' or 'spawn', not {self.start_method!r}")
        if self.iterable and (self.shuffle or self.sampler is not None or self.batch_sampler is not None):
            raise ValueError("An iterable dataset decides its own order: leave out shuffle, sampler and batch_sampler")
        if self.shuffle and self.sampler is not None:
            raise ValueError("sampler is mutually exclusive with shuffle: let the sampler do the shuffling")
        if self.batch_sampler is not None:
            if self.batch_size not in (1, None) or self.shuffle or self.sampler is not None or self.drop_last:
                raise ValueError("batch_sampler is mutually exclusive with batch_size, shuffle, sampler and drop_last")
            self.batch_size = None
        elif self.batch_size is None and self.drop_last:
            raise ValueError("batch_size=None turns batching off, so it is mutually exclusive with drop_last")
        if not self.iterable and self.index_sampler is None and not hasattr(self.dataset, "__len__"):
            raise TypeError(f"{type(self.dataset).__name__} has no __len__: add one, or pass sampler=")

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        counted: Any = self.dataset if self.index_sampler is None else self.index_sampler
        whole, rest = divmod(len(counted), self.batch_size or 1)
        return int(whole) + bool(rest and not self.drop_last)

    @property
    def iterable(self) -> bool:
        return is_iterable(self.dataset)

    @property
    def needs_lanes(self) -> bool:
        """Whether a batch depends on the copy of the dataset that made the ones before."""
        return self.iterable or is_stateful(self.dataset)

    @property
    def index_sampler(self) -> Iterable[Any] | None:
        """The sampler or batch sampler that the user gave."""
        ours = set(map(id, [None, *self._defaults]))
        return next((sampler for sampler in (self.batch_sampler, self.sampler) if id(sampler) not in ours), None)

    @property
    def batched(self) -> bool:
        return self.batch_size is not None or self.batch_sampler is not None

    @property
    def prefetch(self) -> int:
        return self.prefetch_factor or 2

    @property
    def timeout_seconds(self) -> float:
        return as_seconds("timeout", self.timeout)

    @property
    def start_method(self) -> str | None:
        context = self.multiprocessing_context
        method: str | None = context.get_start_method() if hasattr(context, "get_start_method") else context
        return method

    @property
    def collation(self) -> tuple[Callable[[Any], Any] | None, bool | None]:
        """The user's function, or else whether ours makes tensors. Ours stands in for torch's, with equal results."""
        torchs = getattr(sys.modules.get("torch.utils.data"), "default_collate", None)
        if self.collate_fn is not None and (self.collate_fn is not torchs or not self.batched):
            return self.collate_fn, None
        if self.tensors is None and (self.collate_fn is not None or is_torch(self.dataset, "Dataset")):
            return None, True
        return None, self.tensors

    def shape(self) -> dict[str, Any]:
        """What a saved position depends on."""
        return {
            "samples": len(self.dataset) if not self.iterable and hasattr(self.dataset, "__len__") else None,
            "batch_size": self.batch_size and int(self.batch_size),
            "shuffle": bool(self.shuffle),
            "drop_last": bool(self.drop_last),
            "sampler": None if self.index_sampler is None else type(self.index_sampler).__name__,
            "kind": "iterable" if self.iterable else "stateful" if self.needs_lanes else "indexed",
        }
