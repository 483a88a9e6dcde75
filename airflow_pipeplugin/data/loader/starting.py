"""Puts a pass together: its order, its work and its workers."""

from collections.abc import Callable

from airflow_pipeplugin.collector import collector_paused
from airflow_pipeplugin.data.loader.epoch import Epoch
from airflow_pipeplugin.data.loader.indexed import IndexedEpoch
from airflow_pipeplugin.data.loader.loan import Loan
from airflow_pipeplugin.data.loader.options import Options
from airflow_pipeplugin.data.loader.order import Order, PlainOrder
from airflow_pipeplugin.data.loader.recipe import Recipe
from airflow_pipeplugin.data.loader.states import State, epoch_seed
from airflow_pipeplugin.workers.pool import Pool, Work
from airflow_pipeplugin.workers.seeds import derive


def start_epoch(
    options: Options, state: State, workers: int, loan: Loan | None, last: Epoch | None = None, persistent: bool = False
) -> Epoch:
    """With `persistent`, the pass takes over the workers of the last one and keeps them for the next."""
    lanes = state["lanes"]
    if lanes and options.worker_init_fn and not state["alone"]:
        workers = lanes  # the function may set up anything in its process, so lanes cannot share one
    persistent = persistent and workers >= max(1, lanes)
    order = _order(options, state, workers)
    pool = _take_over(last, state) or _new_pool(options, state, min(workers, lanes or workers), persistent, loan)
    if lanes:
        from airflow_pipeplugin.data.loader.lanes import LaneEpoch

        epoch: Epoch = LaneEpoch(options, pool, state, order)
    else:
        epoch = IndexedEpoch(options, pool, state, order)
    try:
        epoch.begin()
    except BaseException:
        epoch.close()
        raise
    epoch.keep_workers = persistent
    return epoch


def _order(options: Options, state: State, workers: int) -> Order | None:
    seed, size, drop_last = derive(epoch_seed(state), "order"), options.batch_size, options.drop_last
    if options.index_sampler is not None:
        with collector_paused():
            from airflow_pipeplugin.data.loader.sampling import SamplerOrder

        ahead = (options.prefetch + 2) * (state["lanes"] or workers) if workers else 0
        return SamplerOrder(options.index_sampler, size, drop_last, seed, state["consumed"], state["order"], ahead)
    if options.iterable:
        return None
    shuffle_seed = seed if options.shuffle else None
    return PlainOrder(len(options.dataset), size, drop_last, shuffle_seed, state["consumed"], state["order"])


def _take_over(last: Epoch | None, state: State) -> Pool | None:
    """The last pass's workers, unless their copies of the dataset no longer fit."""
    if not (last and last.keep_workers):
        return None
    last.close()
    pool, samples = last.pool, state["shape"]["samples"]
    try:
        pool.start_epoch(epoch_seed(state))
        if last.state()["lanes"] == state["lanes"] and (samples is None or pool.length() == samples):
            return pool
    except BaseException:
        pool.close()
        raise
    pool.close()
    return None


def _new_pool(options: Options, state: State, workers: int, persistent: bool, loan: Loan | None) -> Pool:
    recipe = Recipe(options.dataset, options.batched, *options.collation, options.worker_init_fn)
    make_work: Callable[[], Work] = recipe.make_work
    if lanes := state["lanes"]:
        with collector_paused():
            from airflow_pipeplugin.data.loader.lane import LaneWork

        make_work = LaneWork(
            recipe,
            lanes,
            indexed=not options.iterable,
            batch_size=options.batch_size,
            drop_last=options.drop_last,
            alone=state["alone"],
            crowded=lanes > workers and not state["alone"],
            reused=persistent or not workers,
            loan=loan,
        ).make_work
    return Pool(
        make_work,
        workers=workers,
        seed=epoch_seed(state),
        timeout=options.timeout_seconds,
        start_method=options.start_method,
        prefetch=options.prefetch,
        dataset=options.dataset,
    )
