"""Figures and attempts in words, the same in the terminal and on the page."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from airflow_pipeplugin.runtime.attempts import AttemptStatus


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days} d {hours} h"
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def number(value: float) -> str:
    """Four significant digits, but no exponent for everyday sizes."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def rate(value: float) -> str:
    return f"{value:,.0f}/s" if value >= 10 else f"{value:.2g}/s"


def attempt_name(attempt: AttemptStatus) -> str:
    part = attempt.phase + ("" if attempt.shard is None else f"[{attempt.shard}]")
    return f"{part} attempt {attempt.number}".strip()


def attempt_start(attempt: AttemptStatus) -> str:
    if attempt.started_over is not None:
        return "started over" + (attempt.started_over and f", because {attempt.started_over}")
    if attempt.resumed_at is None:
        return "from the start"
    share = f" ({attempt.resumed_fraction:.0%})" if attempt.resumed_fraction else ""
    return f"resumed at {counted(attempt.resumed_at, 'record')}{share}, which saved {duration(attempt.saved_seconds)}"
