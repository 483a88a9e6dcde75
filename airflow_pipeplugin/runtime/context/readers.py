"""Tells whether the code that reads a feed keeps part of its work where no commit sees it.

Such a feed is not resumed: a retry reads it again from its start. This covers what the analyzer cannot see or need
not refuse, such as a helper that adds up a validation loss.
"""

import dis
import inspect
from collections.abc import Mapping
from functools import cache
from itertools import pairwise
from types import CodeType

from airflow_pipeplugin.runtime.context import loops, sites

_COUNTERS = {"enumerate", "islice", "range", "count"}
_COLLECTING = {"LIST_APPEND", "SET_ADD", "MAP_ADD"}


def unsaved_work(site: sites.Site, declared: Mapping[str, object]) -> str | None:
    """In words, if there is any. Call it as the first batch is asked for; `site` is where the iterator was made."""
    if _op_at(*site[-1]).opname != "GET_ITER" and (counters := _names_on_line(*site[-1]) & _COUNTERS):
        return f"{min(counters)}() counts its batches; use feed.index, or ctx.feed(batches=)"
    stack = sites.frames()
    reader = next((frame for frame in reversed(stack) if not frame.f_code.co_flags & inspect.CO_GENERATOR), stack[0])
    code, offset = reader.f_code, reader.f_lasti
    loop = next(reversed(loops.around(code, offset)), None)
    if not loop or not (_is_for_statement(code, offset) or _is_next_in_saved_loop(code, offset, loop, declared)):
        return "it is read by a call or a comprehension, and not by a `for` statement"
    for name in _built_up(code, loop) if reader is not stack[0] else ():  # the analyzer judges the task's own locals
        value = reader.f_locals.get(name)
        is_new_list = type(value) is list and not value and all(value is not each for each in declared.values())
        if is_new_list or type(value) in (int, float):
            return f"its loop builds up the local {name}; put that in ctx.resume"
    return None


def _is_next_in_saved_loop(code: CodeType, offset: int, loop: range, declared: Mapping[str, object]) -> bool:
    """As in `while ...: next(batches)`, or `for step in range(state.step, n): next(batches)`."""
    is_saved = not loops.is_for(code, loop) or not _names_on_line(code, loop.start).isdisjoint(declared)
    return is_saved and "next" in _names_on_line(code, offset)


@cache
def _is_for_statement(code: CodeType, offset: int) -> bool:
    """Comprehensions are loops in the same code, and so are `any`, `all` and `tuple` of a generator expression."""
    ops, loop = loops.instructions(code), loops.around(code, offset)[-1]
    head = _op_at(code, offset)
    if head.opname != "FOR_ITER" or ops[ops.index(head) + 1].opname == "TO_BOOL":
        return False
    # A collection lies on the stack under the iterators of its comprehension, so the argument counts those.
    collecting = ((op.offset, (op.arg or 0) - 1) for op in ops if op.opname in _COLLECTING and op.offset in loop)
    return not any(loop in loops.around(code, at)[::-1][:depth] for at, depth in collecting)


@cache
def _op_at(code: CodeType, offset: int) -> dis.Instruction:
    return [op for op in loops.instructions(code) if op.offset <= offset][-1]


@cache
def _names_on_line(code: CodeType, offset: int) -> set[str]:
    """Up to this instruction."""
    line = _op_at(code, offset).positions
    named = (op for op in loops.instructions(code) if op.opcode in dis.hasname or op.opname == "LOAD_DEREF")
    return {
        op.argval
        for op in named
        if op.offset <= offset and line and op.positions and op.positions.lineno == line.lineno
    }


@cache
def _built_up(code: CodeType, loop: range) -> list[str]:
    """The locals that a turn adds to, and that are read after the loop."""
    ops = loops.instructions(code)
    body = [op for op in ops if op.offset in loop]
    stored: set[str] = set()
    read_first: set[str] = set()
    appended: set[str] = set()
    for op, following in pairwise(body):
        stored.update(loops.variables(op, "STORE"))
        read_first.update(set(loops.variables(op, "LOAD")) - stored)
        if following.argval in ("append", "extend"):
            appended.update(loops.variables(op, "LOAD")[-1:])
    read_later = {name for op in ops if op.offset >= loop.stop for name in loops.variables(op, "LOAD")}
    return sorted(read_first & (stored | appended) & read_later - set(code.co_freevars))
