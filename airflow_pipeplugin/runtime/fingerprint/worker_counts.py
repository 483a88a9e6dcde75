"""Finds the code that gives `ctx.feed` or a `Loader` its number of workers. No result depends on that number."""

import dis
from types import CodeType

_KEYWORDS = {"feed": "workers", "Loader": "num_workers"}


def worker_counts(code: CodeType, instructions: list[dis.Instruction]) -> set[int]:
    """The indices of those instructions. Where a call's arguments branch, they count as code like any other."""
    found: set[int] = set()
    for at, call in enumerate(instructions):
        if call.opname == "CALL_KW" and (arguments := _arguments(instructions, at - 1, call.arg or 0)):
            names = code.co_consts[instructions[at - 1].arg or 0]
            callee = next(op for op in reversed(instructions[: arguments[-1].start]) if op.opname != "PUSH_NULL")
            found.update(dict(zip(reversed(names), arguments, strict=False)).get(_KEYWORDS.get(callee.argval), ()))
    return found


def _arguments(instructions: list[dis.Instruction], end: int, count: int) -> list[range]:
    """The instructions of each argument, last first. Read backwards, one is whole once it leaves one value."""
    arguments: list[range] = []
    values = 0
    for at in reversed(range(end)):
        op = instructions[at]
        values += dis.stack_effect(op.opcode, op.arg)
        if values > 1 or instructions[at + 1].is_jump_target:
            break
        if values == 1:
            arguments.append(range(at, end))
            end, values = at, 0
        if len(arguments) == count:
            return arguments
    return []
