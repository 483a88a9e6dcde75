"""Shuffling changes the order in which chunks are read, so the engine does the work."""

from dataclasses import dataclass, field

from airflow_pipeplugin.data.stages.base import Stage, require_count


@dataclass(frozen=True)
class Shuffle(Stage):
    name = "shuffle"
    order_dependent = True
    window: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.window is not None:
            require_count(self.window, "shuffle: window")
