"""Where in the user's code a call is made, so that a retry can tell when it is there again."""

import dis
import sys
import zlib
from collections.abc import Sequence
from functools import cache
from types import CodeType, FrameType
from typing import NamedTuple

_OURS = "airflow_pipeplugin."


class Call(NamedTuple):
    code: CodeType
    offset: int


Site = tuple[Call, ...]  # from the task's function inwards


def frames(frame: FrameType | None = None) -> list[FrameType]:
    """The user's part of the stack, from the task's function inwards."""
    found: list[FrameType] = []
    frame = frame or sys._getframe()
    while frame:
        if not frame.f_globals.get("__name__", "").startswith(_OURS):
            found.insert(0, frame)
        elif found:
            break
        frame = frame.f_back
    return found


def here() -> Site:
    return tuple(Call(frame.f_code, frame.f_lasti) for frame in frames())


def checksum(code: CodeType) -> int:
    """The same in every process, and after comments or blank lines are added."""
    return zlib.crc32(code.co_code)


def path(site: Site) -> str:
    return " ".join(f"{call.code.co_name}+{call.offset}" for call in site)


def turn() -> int | None:
    """A checksum of the numbers and names that the `for` loops around this call have come to, if there are any."""
    values = [
        frame.f_locals.get(name)
        for frame in frames()
        for body, name in _loop_variables(frame.f_code)
        if frame.f_lasti in body
    ]
    plain = [value for value in values if type(value) in (int, str)]
    return zlib.crc32(repr(plain).encode()) if plain else None


def label(site: Site) -> str:
    return f"{checksum(site[0].code):08x} {path(site)} {turn()}"


def elsewhere(one: str, other: str) -> bool:
    """Whether two labels name different places or turns. After an edit that `version=` allows, there is no telling."""
    return one != other and one.split()[0] == other.split()[0]


def loop_around(site: Site, *, but_not: Site) -> Site | None:
    """The head of the outermost loop that encloses one site and not the other."""
    for depth, (code, offset) in enumerate(site):
        shared = len(but_not) > depth and but_not[:depth] == site[:depth] and but_not[depth].code is code
        around = [loop for loop in loops(code).values() if offset in loop]
        heads = [loop.start for loop in around if not (shared and but_not[depth].offset in loop)]
        if heads:
            return (*site[:depth], Call(code, min(heads)))
    return None


def ends_loop(site: Site) -> bool:
    """Whether the call is on the last line of the innermost loop around it."""
    for code, offset in reversed(site):
        if around := [loop for loop in loops(code).values() if offset in loop]:
            return lines(code, [offset]) == {max(lines(code, min(around, key=len)))}
    return False


def lines(code: CodeType, offsets: Sequence[int]) -> set[int]:
    """The lines of a stretch of code."""
    return {line for start, end, line in code.co_lines() if line and start <= offsets[-1] and end > offsets[0]}


@cache
def loops(code: CodeType) -> dict[int, range]:
    """A loop reaches from its head to the last jump back there. Jumps back from an `except` block are no loops."""
    instructions = list(dis.get_instructions(code))
    handlers = min((op.offset for op in instructions if op.opname == "PUSH_EXC_INFO"), default=sys.maxsize)
    if sys.version_info < (3, 12):  # later versions move these blocks to the end
        handlers = sys.maxsize
    ends = {op.argval: op.offset for op in instructions if "JUMP_BACKWARD" in op.opname and op.offset < handlers}
    return {start: range(start, end + 1) for start, end in ends.items()}


@cache
def _loop_variables(code: CodeType) -> list[tuple[range, str]]:
    """The body and the first variable of each `for` loop, unless the body assigns to that variable."""
    instructions = list(dis.get_instructions(code))
    stores = {
        op.offset: op.argval[0] if isinstance(op.argval, tuple) else op.argval
        for op in instructions
        if op.opname.startswith(("STORE_FAST", "STORE_DEREF"))
    }
    bodies = [range(op.offset + 1, op.argval) for op in instructions if op.opname == "FOR_ITER"]
    assigned = [(body, [name for offset, name in stores.items() if offset in body]) for body in bodies]
    return [(body, names[0]) for body, names in assigned if names and names[0] not in names[1:]]
