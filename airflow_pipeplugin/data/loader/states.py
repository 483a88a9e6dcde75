"""The state of a loader: a dict of plain values, and of whatever the dataset and the sampler put in theirs."""

import copy
from collections.abc import Iterator
from typing import Any

from airflow_pipeplugin.data.loader.datasets import load, saved
from airflow_pipeplugin.data.loader.options import Options
from airflow_pipeplugin.data.stream import InputChangedError
from airflow_pipeplugin.workers.seeds import derive

FORMAT = "pipeplugin-loader-1"

State = dict[str, Any]

_UNBEGUN = {"consumed": 0, "order": None, "sampler": None, "turn": 0, "positions": None}


def first(options: Options, seed: int, workers: int) -> State:
    """The first run's workers settle how lanes behave, so that a later run with others gives the same batches."""
    lanes = options.needs_lanes
    alone = lanes and not workers and (options.lanes or 1) == 1
    return {
        "format": FORMAT,
        "shape": options.shape(),
        "seed": seed,
        "epoch": 0,
        "lanes": int(options.lanes or workers or 1) if lanes else 0,
        "alone": alone,  # the dataset is shown no worker info
        "carries": alone or (lanes and bool(options.persistent_workers)),  # its state goes on into the next epoch
        "carried": None,
        **_UNBEGUN,
    }


def epoch_seed(state: State) -> int:
    return derive(state["seed"], state["epoch"])


def following(state: State, options: Options, dataset_states: list[Any] | None) -> State:
    carried = dataset_states if state["carries"] and dataset_states is not None else state["carried"]
    return {**state, **_UNBEGUN, "shape": options.shape(), "epoch": state["epoch"] + 1, "carried": carried}


def with_sampler(state: State, options: Options) -> State:
    """Between epochs, the sampler itself holds what the next one starts from."""
    return state if state["order"] else {**state, "sampler": capture_sampler(options.index_sampler, epoch=False)}


def adopt(state: State, options: Options) -> State:
    """Check that a saved state fits this loader. Between epochs, also put the sampler back."""
    if state.get("format") != FORMAT:
        raise ValueError(
            f"This state has the format {state.get('format')!r}, and a Loader reads {FORMAT!r}. "
            "A state saved by another library's loader cannot be loaded."
        )
    saved_shape, shape = {**state["shape"], "lanes": state["lanes"]}, options.shape()
    if options.lanes and options.needs_lanes:
        shape["lanes"] = options.lanes
    changes = [
        f"{name} was {saved_shape[name]!r} and is {now!r}" for name, now in shape.items() if now != saved_shape[name]
    ]
    if changes and (state["consumed"] or shape["kind"] != saved_shape["kind"] or state["carried"]):
        raise InputChangedError(f"The loader differs from the one whose state was saved: {', '.join(changes)}")
    if changes:
        return {**state, **_UNBEGUN, "shape": options.shape(), "lanes": shape.get("lanes", state["lanes"])}
    restore_sampler(options.index_sampler, state["sampler"] or [])
    return {**state, "sampler": None}


def capture_sampler(sampler: Any, *, epoch: bool) -> list[dict[str, Any]]:
    """What a sampler and those inside it bring to an epoch. Between epochs, `set_epoch` is left to the user."""
    return [
        {
            "own": copy.deepcopy(saved(layer)),
            "generator": layer.generator.get_state() if _has_generator(layer) else None,
            "epoch": getattr(layer, "epoch", None) if epoch and hasattr(layer, "set_epoch") else None,
        }
        for layer in _layers(sampler)
    ]


def restore_sampler(sampler: Any, states: list[dict[str, Any]]) -> None:
    for layer, state in zip(_layers(sampler), states, strict=False):
        if state["epoch"] is not None:
            layer.set_epoch(state["epoch"])
        if state["generator"] is not None and _has_generator(layer):
            layer.generator.set_state(state["generator"])
        load(layer, state["own"])


def _layers(sampler: Any) -> Iterator[Any]:
    while sampler is not None:
        yield sampler
        sampler = getattr(sampler, "sampler", None)


def _has_generator(sampler: Any) -> bool:
    return hasattr(getattr(sampler, "generator", None), "manual_seed")
