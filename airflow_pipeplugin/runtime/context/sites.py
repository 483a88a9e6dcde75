"""Where in the user's code a call is made, so that a retry can tell when it is there again."""

import dis
import sys
import zlib
from functools import cache
from types import CodeType, FrameType
from typing import NamedTuple

_OURS = "airflow_pipeplugin."


class Call(NamedTuple):
    code: CodeType
    offset: int


Site = tuple[Call, ...]  # from the task's function inwards


def here() -> Site:
    calls: list[Call] = []
    frame: FrameType | None = sys._getframe()
    while frame:
        if not frame.f_globals.get("__name__", "").startswith(_OURS):
            calls.append(Call(frame.f_code, frame.f_lasti))
        elif calls:
            break
        frame = frame.f_back
    return tuple(reversed(calls))


def label(site: Site) -> str:
    """The same in every process, and after comments or blank lines are added."""
    return " ".join([f"{zlib.crc32(site[0].code.co_code):08x}", *(str(call.offset) for call in site)])


def path(site: Site) -> str:
    """As `label`, but also the same after a constant is changed."""
    return " ".join(f"{call.code.co_name}+{call.offset}" for call in site)


def elsewhere(one: str, other: str) -> bool:
    """Whether two labels name different places. After an edit that `version=` allows, there is no telling."""
    return one != other and one.split()[0] == other.split()[0]


def in_loop(site: Site, *, without: Site = ()) -> bool:
    """Whether a loop encloses the site, not counting those that also enclose `without`."""
    for depth, (code, offset) in enumerate(site):
        shared = len(without) > depth and without[:depth] == site[:depth] and without[depth].code is code
        if any(offset in loop and not (shared and without[depth].offset in loop) for loop in _loops(code)):
            return True
    return False


@cache
def _loops(code: CodeType) -> list[range]:
    """A loop reaches from its head to the last jump back there. Jumps back from an `except` block are no loops."""
    instructions = list(dis.get_instructions(code))
    handlers = min((op.offset for op in instructions if op.opname == "PUSH_EXC_INFO"), default=sys.maxsize)
    if sys.version_info < (3, 12):  # later versions move these blocks to the end
        handlers = sys.maxsize
    ends = {op.argval: op.offset for op in instructions if "JUMP_BACKWARD" in op.opname and op.offset < handlers}
    return [range(start, end) for start, end in ends.items()]
