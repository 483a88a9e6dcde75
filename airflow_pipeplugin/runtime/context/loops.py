"""What a function's bytecode says about its loops."""

import dis
import sys
from collections.abc import Sequence
from functools import cache
from types import CodeType

_NO_WAY_ON = ("JUMP_FORWARD", "JUMP_BACKWARD", "RAISE_VARARGS", "RERAISE")


@cache
def instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def lines(code: CodeType, offsets: Sequence[int]) -> set[int]:
    """The lines of a stretch of code."""
    return {line for start, end, line in code.co_lines() if line and start <= offsets[-1] and end > offsets[0]}


def around(code: CodeType, offset: int) -> list[range]:
    """The loops that enclose an instruction, outermost first."""
    return [loop for loop in _loops(code) if offset in loop]


def is_for(code: CodeType, loop: range) -> bool:
    ops = (op.opname for op in instructions(code) if op.offset in loop and op.opname != "EXTENDED_ARG")
    return next(ops) == "FOR_ITER"


def variables(op: dis.Instruction, verb: str) -> tuple[str, ...]:
    """The locals that an instruction does `verb` to: "LOAD" or "STORE". Some instructions handle two."""
    if "FAST" not in op.opname and "DEREF" not in op.opname:
        return ()
    if op.opname == "LOAD_FAST_AND_CLEAR":  # a comprehension only sets the value aside
        return ()
    names = op.argval if isinstance(op.argval, tuple) else (op.argval,)
    verbs = [word for word in op.opname.split("_") if word in ("LOAD", "STORE")]
    return tuple(name for name, its_verb in zip(names, verbs, strict=False) if its_verb == verb)


@cache
def for_variables(code: CodeType) -> list[tuple[range, str]]:
    """The body and the first variable of each `for` loop, unless the body assigns to that variable."""
    ops = instructions(code)
    bodies = [range(op.offset + 1, op.argval) for op in ops if op.opname == "FOR_ITER"]
    stored = [[name for op in ops if op.offset in body for name in variables(op, "STORE")] for body in bodies]
    return [(body, names[0]) for body, names in zip(bodies, stored, strict=True) if names and names[0] not in names[1:]]


@cache
def may_leave_early(code: CodeType, offset: int) -> bool:
    """Whether the rest of this turn of a loop can reach a `break` or a `return`."""
    loops = around(code, offset)
    if not loops:
        return False
    heading = min(lines(code, loops[-1]))  # a `while` repeats its test at the bottom, under this line
    reached = {min(op.offset for op in instructions(code) if op.offset > offset)}
    falls_through = False
    for op in instructions(code):
        if not (falls_through or op.offset in reached) or lines(code, [op.offset]) == {heading}:
            falls_through = False
        elif op.opname.startswith("RETURN_"):
            return True
        else:
            falls_through = op.opname not in _NO_WAY_ON
            if op.opcode in dis.hasjump:
                reached.add(op.argval)
    return False


@cache
def _loops(code: CodeType) -> list[range]:
    """A loop reaches from its head to the last jump back there. Jumps back from an `except` block are no loops."""
    ops = instructions(code)
    handlers = min((op.offset for op in ops if op.opname == "PUSH_EXC_INFO"), default=sys.maxsize)
    ends = {op.argval: op.offset for op in ops if "JUMP_BACKWARD" in op.opname and op.offset < handlers}
    return [range(start, end + 1) for start, end in sorted(ends.items())]
