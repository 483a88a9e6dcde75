"""Checkpoints outside all feeds: where a retry takes up the work again, and how it learns that it is there.

It takes up after the checkpoint or, if that is in a loop of the user's, at the head of the loop. No call of ours
marks that moment, and an `if` may skip the checkpoint, so the retry is traced line by line until then.
"""

import marshal
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath
from types import FrameType
from typing import Any

from airflow_pipeplugin.runtime.context import loops, sites
from airflow_pipeplugin.runtime.context.tracing import Trace
from airflow_pipeplugin.runtime.saver import StartOver

TURN_REPEATED = (
    "the retry repeated a turn of a loop whose work the values already hold. Keep the loop's position in ctx.resume, "
    "as in `for step in range(state.step, n)`, and advance it before ctx.checkpoint()"
)

Point = dict[str, Any]  # "calls": the name, checksum and offset of each; "is_loop"; "may_leave"


class Checkpoints:
    """Those that the task has passed since its last feed or declaration."""

    def __init__(self, after: str = "", after_site: sites.Site = ()) -> None:
        self.after, self._after_site = after, after_site
        self._first_turns: dict[str, int | None] = {}  # by path
        self._spent: dict[str, list[Any]] = {}  # by path: the turns that a retry must not begin with
        self._trace: Trace | None = None
        self._unvisited: set[str] = set()  # the paths that this retry has not yet come to

    def visit(self, site: sites.Site, counters: dict[Any, int]) -> dict[str, Any] | None:
        """What a commit says of its place. None if a retry could not take up the work here."""
        if any(loops.collects(*call) for call in site):  # what it has collected would be lost
            return None
        path, turn = sites.path(site), _turn()
        loop = sites.loop_around(site, but_not=self._after_site)
        if path in self._unvisited and ((turn and turn in self._spent[path]) or (turn, counters) in self._spent[path]):
            raise StartOver(TURN_REPEATED)
        self._unvisited.discard(path)
        if path in self._first_turns and not loop:  # it could not tell this visit from an earlier one
            return None
        if path not in self._first_turns or self._first_turns[path] != turn:
            self._spent[path] = [self._first_turns.setdefault(path, turn)]
        else:
            self._spent[path] = []  # an inner loop is still at work on the first turn
        if (turn or counters) and not sites.ends_loop(site):  # the position may be advanced only later
            self._spent[path].append((turn, counters))
        calls = [(call.code.co_name, sites.checksum(call.code), call.offset) for call in loop or site]
        point = {"calls": calls, "is_loop": bool(loop), "may_leave": any(loops.may_leave_early(*call) for call in site)}
        return {"after": self.after, "point": point, "first": self._first_turns, "spent": self._spent}

    def when_sure(self, site: sites.Site, commit: Callable[[], object]) -> None:
        """Commit now; or, if a `break` may follow, which a retry would miss, once the loop has begun another turn."""
        self.close()
        head = sites.loop_around(site, but_not=self._after_site)
        if not head or not loops.may_leave_early(*site[len(head) - 1]):
            commit()
            return
        (code, offset), looping = site[len(head) - 1], sites.frames()[len(head) - 1]
        loop = loops.around(code, offset)[-1].offsets
        heading = min(loops.lines(code, loop))

        def on_line(frame: FrameType) -> None:
            if frame is looping and frame.f_lasti in loop and frame.f_lineno == heading:
                self.close()
                commit()

        self._trace = Trace(on_line)

    def close(self) -> None:
        if self._trace:
            self._trace.stop()
            self._trace = None

    def restore(self, at: dict[str, Any]) -> None:
        self._first_turns, self._spent, self._unvisited = at["first"], at["spent"], set(at["spent"])


def _turn() -> int | None:
    """A checksum of what the `for` loops around the checkpoint have come to, as far as that is plain data."""
    turn = None
    for value in sites.loop_values():
        with suppress(ValueError):
            turn = zlib.crc32(marshal.dumps(str(value) if isinstance(value, PurePath) else value, 2), turn or 0)
    return turn


class Watch:
    """Calls `before` ahead of the point's line, and `arrive` once the point is reached.

    Between the two, a `for` works out what it runs over.
    """

    def __init__(self, point: Point, before: Callable[[], None], arrive: Callable[[], None]) -> None:
        self._calls, self._is_loop = point["calls"], point["is_loop"]
        self._before: Callable[[], None] | None = before
        self._arrive = arrive
        self._comes_next_turn = self._compare(sites.frames()) == "past"
        self.stop = Trace(self._on_line, {name for name, _, _ in self._calls}).stop

    def is_at_point(self) -> bool:
        return not self._comes_next_turn and self._compare(sites.frames()) != "ahead"

    def _on_line(self, frame: FrameType) -> None:
        where = self._compare(sites.frames(frame))
        self._comes_next_turn &= where == "past"
        if where == "past" and not self._comes_next_turn:
            self._arrive()
        elif where == "on its line" and self._is_loop and self._before:
            self._before()
            self._before = None

    def _compare(self, stack: list[FrameType]) -> str:
        """Where the task stands: "ahead" of the point, "on its line" or "past" it."""
        for depth, (frame, (name, checksum, offset)) in enumerate(zip(stack, self._calls, strict=False), 1):
            code, is_last = frame.f_code, depth == len(self._calls)
            if code.co_name != name:
                break
            if sites.checksum(code) != checksum:  # an edit that `version=` allows
                return "past" if self._is_loop else "on its line"
            at_head = is_last and self._is_loop
            lines = loops.lines(code, loops.around(code, offset)[-1].offsets if at_head else [offset])
            line = min(lines)
            if frame.f_lineno < line:
                break
            if at_head:
                return "past" if frame.f_lasti >= offset or frame.f_lineno > max(lines) else "on its line"
            if frame.f_lineno > line or is_last:
                return "past" if frame.f_lineno > line else "on its line"
        return "ahead"
