"""Where in the user's code a call is made, so that a retry can tell when it is there again."""

import dis
import sys
import zlib
from functools import cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

from airflow_pipeplugin.runtime.context import loops
from airflow_pipeplugin.runtime.context.control_flow import instructions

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
        module = frame.f_globals.get("__name__", "")
        if not module.startswith(_OURS) or module == f"{_OURS}testing":  # which has a task of its own
            found.insert(0, frame)
        elif found:
            break
        frame = frame.f_back
    return found


def here() -> Site:
    return tuple(Call(frame.f_code, frame.f_lasti) for frame in frames())


@cache
def checksum(code: CodeType) -> int:
    """The same in every process, and after comments, blank lines or a docstring, which renumbers the constants."""
    steps = [(op.opcode, op.opcode in dis.hasconst or op.arg) for op in instructions(code).values()]
    return zlib.crc32(repr(steps).encode())


def path(site: Site) -> str:
    return " ".join(f"{call.code.co_name}+{call.offset}" for call in site)


def loop_values() -> list[Any]:
    """What the `for` loops around this call have come to."""
    return [
        frame.f_locals.get(name)
        for frame in frames()
        for body, name in loops.for_variables(frame.f_code)
        if frame.f_lasti in body
    ]


def label(site: Site) -> str:
    """Names the site, and the turn of the loops around it."""
    turn = [value for value in loop_values() if type(value) in (int, str)]
    return f"{checksum(site[0].code):08x} {path(site)} {zlib.crc32(repr(turn).encode()):08x}"


def elsewhere(one: str, other: str) -> bool:
    """Whether two labels name different places or turns. After an edit that `version=` allows, there is no telling."""
    return one != other and one.split()[0] == other.split()[0]


def loop_around(site: Site, *, but_not: Site) -> Site | None:
    """The head of the outermost loop that encloses one site and not the other."""
    for depth, (code, offset) in enumerate(site):
        shared = len(but_not) > depth and but_not[:depth] == site[:depth] and but_not[depth].code is code
        for loop in loops.around(code, offset):
            if not (shared and but_not[depth].offset in loop.offsets):
                return (*site[:depth], Call(code, loop.head))
    return None


def ends_loop(site: Site) -> bool:
    """Whether the call is on the last line of the innermost loop around it."""
    for code, offset in reversed(site):
        if around := loops.around(code, offset):
            return loops.lines(code, [offset]) == {max(loops.lines(code, around[-1].offsets))}
    return False
