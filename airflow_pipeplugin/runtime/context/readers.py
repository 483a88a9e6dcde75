"""Tells whether the code that reads a feed keeps part of its work where no commit sees it.

Such a feed is not resumed: a retry reads it again from its start. This covers what the analyzer cannot see or need
not refuse, such as a helper that adds up a validation loss.
"""

import dis
import inspect
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import pairwise
from types import CodeType

from airflow_pipeplugin.runtime.context import loops, sites
from airflow_pipeplugin.runtime.context.control_flow import instructions, reached, successors

_COUNTERS = {"enumerate", "islice", "range", "count"}


def unsaved_work(site: sites.Site, declared: Mapping[str, object]) -> str | None:
    """In words, if there is any. Call it as the first batch is asked for; `site` is where the iterator was made."""
    code, offset = site[-1]
    if instructions(code)[offset].opname != "GET_ITER" and (counters := _names_on_line(code, offset) & _COUNTERS):
        return f"{min(counters)}() counts its batches; use feed.index, or ctx.feed(batches=)"
    stack = sites.frames()
    reader = next((frame for frame in reversed(stack) if not frame.f_code.co_flags & inspect.CO_GENERATOR), stack[0])
    code, offset = reader.f_code, reader.f_lasti
    loop = next(reversed(loops.around(code, offset)), None)
    if (
        not loop
        or loop.is_comprehension
        or not (loop.for_at == offset or _is_next_in_saved_loop(code, offset, loop, declared))
    ):
        return "it is read by a call or a comprehension, and not by a `for` statement"
    for name in _built_up(code, loop) if reader is not stack[0] else ():  # the analyzer judges the task's own locals
        value = reader.f_locals.get(name)
        is_new_list = type(value) is list and not value and all(value is not each for each in declared.values())
        if is_new_list or type(value) in (int, float):
            return f"its loop builds up the local {name}; put that in ctx.resume"
    return None


def _is_next_in_saved_loop(code: CodeType, offset: int, loop: loops.Loop, declared: Mapping[str, object]) -> bool:
    """As in `while ...: next(batches)`, or `for step in range(state.step, n): next(batches)`."""
    is_saved = loop.for_at is None or not _names_on_line(code, loop.for_at).isdisjoint(declared)
    return is_saved and "next" in _names_on_line(code, offset)


@cache
def _names_on_line(code: CodeType, offset: int) -> set[str]:
    """Up to this instruction."""
    ops = instructions(code)
    named = (op for op in ops.values() if op.opcode in dis.hasname or op.opname == "LOAD_DEREF")
    return {op.argval for op in named if op.offset <= offset and op.line_number == ops[offset].line_number}


@cache
def _built_up(code: CodeType, loop: loops.Loop) -> list[str]:
    """The locals that a turn adds to, and that are read after the loop."""
    ops, edges = instructions(code), successors(code)
    stores: dict[str, set[int]] = {}
    for at, following in pairwise(sorted(loop.offsets)):
        for name in loops.variables(code, at, "STORE"):
            stores.setdefault(name, set()).add(at)
        if ops[following].argval in ("append", "extend"):
            for name in loops.variables(code, at, "LOAD")[-1:]:
                stores.setdefault(name, set())

    def read_in(offsets: Iterable[int]) -> set[str]:
        return {name for at in offsets for name in loops.variables(code, at, "LOAD")}

    read_later = read_in(reached(edges, [loop.head]) - loop.offsets) - set(code.co_freevars)
    return sorted(
        name
        for name in read_later & stores.keys()
        if name in read_in(reached(edges, [loop.head], avoiding=stores[name]) & loop.offsets)
    )
