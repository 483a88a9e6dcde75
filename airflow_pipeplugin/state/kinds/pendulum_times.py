"""pendulum's types, in which Airflow gives dates."""

import pendulum

from airflow_pipeplugin.state.kinds.registry import register
from airflow_pipeplugin.state.kinds.standard import register_calendar

UNITS = ("years", "months", "weeks", "days", "seconds", "microseconds")


def _units(value: pendulum.Duration) -> list[int]:
    return [value.years, value.months, value.weeks, value.remaining_days, value.seconds, value.microseconds]


register_calendar("pendulum.", pendulum.Date, pendulum.Time, pendulum.DateTime)
register(pendulum.Timezone, lambda value: value.name, pendulum.Timezone, tag="pendulum.timezone", immutable=True)
register(
    pendulum.FixedTimezone,
    lambda value: [value.offset, value.name],
    lambda fields: pendulum.FixedTimezone(*fields),
    tag="pendulum.offset",
    immutable=True,
)
register(
    pendulum.Duration,
    _units,
    lambda fields: pendulum.Duration(**dict(zip(UNITS, fields, strict=True))),
    tag="pendulum.duration",
    immutable=True,
)
register(
    pendulum.Interval,
    lambda value: [value.start, value.end, value._absolute],
    lambda fields: pendulum.Interval(*fields),
    tag="pendulum.interval",
    immutable=True,
)
