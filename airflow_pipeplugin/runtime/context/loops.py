"""What a function's bytecode says about its loops."""

import dis
from collections.abc import Iterable
from functools import cache
from types import CodeType
from typing import NamedTuple

from airflow_pipeplugin.runtime.context.control_flow import instructions, predecessors, reached, successors

_COLLECTING = {"LIST_APPEND", "SET_ADD", "MAP_ADD"}
_UNPACKING = {"LIST_EXTEND", "SET_UPDATE", "UNPACK_SEQUENCE", "UNPACK_EX"}
_CONSUMERS = {"all", "any", "deque", "dict", "extend", "fromiter", "frozenset", "join", "list", "max", "min", "reduce"}
_CONSUMERS |= {"set", "sorted", "sum", "tuple"}


class Loop(NamedTuple):
    head: int
    offsets: frozenset[int]
    for_at: int | None  # where it asks for its next item, unless it is a `while`
    is_comprehension: bool


def lines(code: CodeType, offsets: Iterable[int]) -> set[int]:
    return {line for at in offsets if (line := instructions(code)[at].line_number)}


def around(code: CodeType, offset: int) -> list[Loop]:
    """The loops that enclose an instruction, outermost first."""
    return [loop for loop in _loops(code) if offset in loop.offsets]


def in_comprehension(code: CodeType, offset: int) -> bool:
    return any(loop.is_comprehension for loop in around(code, offset))


@cache
def collects(code: CodeType, offset: int) -> bool:
    """Whether an instruction is at work on a loop that is no statement: a comprehension, or `list(map(...))`."""
    ops = instructions(code)
    callees = [op.argval for op in ops.values() if op.opcode in dis.hasname and _begin_together(op, ops[offset])]
    is_consumer = ops[offset].opname.startswith("CALL") and not _CONSUMERS.isdisjoint(callees[-1:])
    return is_consumer or ops[offset].opname in _UNPACKING or in_comprehension(code, offset)


def variables(code: CodeType, offset: int, verb: str) -> list[str]:
    """The locals that an instruction does `verb` to: "LOAD" or "STORE". A comprehension only borrows their places."""
    op, borrowed = instructions(code)[offset], _borrowed(code)
    return [
        name
        for name in _variables(op, verb)
        if name not in borrowed or not (op.positions in borrowed[name] or in_comprehension(code, offset))
    ]


@cache
def for_variables(code: CodeType) -> list[tuple[frozenset[int], str]]:
    """The body and the first variable of each `for` loop, unless the body assigns to that variable."""
    found = []
    for loop in _loops(code):
        if loop.for_at is not None:
            body = sorted(loop.offsets - {loop.head, loop.for_at})
            stores = [(at, name) for at in body for name in _variables(instructions(code)[at], "STORE")]
            if stores and not any(stores[0][1] in variables(code, at, "STORE") for at, _ in stores[1:]):
                found.append((frozenset(body), stores[0][1]))
    return found


@cache
def may_leave_early(code: CodeType, offset: int) -> bool:
    """Whether the rest of this turn of a loop can reach a `break`, a `return` or a handler that ends the loop."""
    if not (loops := around(code, offset)):
        return False
    rest = reached(successors(code), successors(code)[offset][:1], avoiding={loops[-1].head})
    return any(instructions(code)[at].opname == "RETURN_VALUE" for at in rest)


def _begin_together(earlier: dis.Instruction, later: dis.Instruction) -> bool:
    """In the source, as a call and what it calls do."""
    starts = {op.positions and (op.positions.lineno, op.positions.col_offset) for op in (earlier, later)}
    return earlier.offset < later.offset and len(starts) == 1


def _variables(op: dis.Instruction, verb: str) -> list[str]:
    """Some instructions handle two."""
    if "FAST" not in op.opname and "DEREF" not in op.opname:
        return []
    names = op.argval if isinstance(op.argval, tuple) else (op.argval,)
    verbs = [word for word in op.opname.split("_") if word in ("LOAD", "STORE")]
    return [name for name, its_verb in zip(names, verbs, strict=False) if its_verb == verb]


@cache
def _borrowed(code: CodeType) -> dict[str, set[dis.Positions | None]]:
    """The variables of comprehensions, each with the positions of the code that sets it aside and puts it back."""
    found: dict[str, set[dis.Positions | None]] = {}
    for op in instructions(code).values():
        if op.opname == "LOAD_FAST_AND_CLEAR":
            found.setdefault(op.argval, set()).add(op.positions)
    return found


@cache
def _loops(code: CodeType) -> list[Loop]:
    ops = instructions(code)
    heads = {op.argval for op in ops.values() if op.opname.startswith("JUMP_BACKWARD")}
    cycles = {head: cycle for head in heads if (cycle := _cycle(code, head))}
    inmost_first = sorted(cycles, key=lambda head: len(cycles[head]))
    comprehensions = set(cycles if code.co_name == "<genexpr>" else ())
    for at, op in ops.items():
        if op.opname in _COLLECTING:  # its argument is how deep the collection lies under the iterators
            comprehensions.update([head for head in inmost_first if at in cycles[head]][: (op.arg or 1) - 1])
    found = []
    for head in reversed(inmost_first):
        first, second, *_ = (op for at, op in ops.items() if at >= head and op.opname != "EXTENDED_ARG")
        for_at = first.offset if first.opname == "FOR_ITER" else None
        is_any_or_all = for_at is not None and second.opname == "TO_BOOL"
        is_comprehension = is_any_or_all or head in comprehensions
        ways_out = set() if is_comprehension else _ways_out(code, cycles[head])
        found.append(Loop(head, frozenset(cycles[head] | ways_out), for_at, is_comprehension))
    return found


def _cycle(code: CodeType, head: int) -> set[int]:
    """All that lies between a head and the jumps to it that only the head leads to. Others come from a handler."""
    ahead = reached(successors(code), [0], avoiding={head})
    ends = set(predecessors(code)[head]) - ahead
    cycle = reached(predecessors(code), ends, avoiding={head}) & reached(successors(code), [head])
    return cycle | {head} if cycle else cycle


def _ways_out(code: CodeType, cycle: set[int]) -> set[int]:
    """What is written among the lines of a cycle, and leads out of it: to a `break`, a `return` or a `raise`."""
    ops, first, last = instructions(code), min(lines(code, cycle)), max(lines(code, cycle))
    elsewhere = {at for at, op in ops.items() if not first <= (op.line_number or first) <= last}
    return {at for at in reached(successors(code), cycle, elsewhere) if (ops[at].line_number or first) > first}
