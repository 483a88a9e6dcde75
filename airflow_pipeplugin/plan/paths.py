"""The paths of sources and sinks, judged from their text alone."""

import os
import re
from collections import defaultdict
from fnmatch import fnmatchcase
from itertools import takewhile

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.state.storage import WILDCARD

_Parts = tuple[str, ...]

_TEMPLATE = re.compile(r"\{\{.*?\}\}")


def is_template(text: str) -> bool:
    return "{{" in text or "{%" in text


def template_problem(path: str) -> str | None:
    """What is wrong with the syntax of the path's template, if anything is."""
    if is_template(path):
        from jinja2 import Environment, TemplateSyntaxError

        try:
            Environment().parse(path)
        except TemplateSyntaxError as error:
            return f"the path {path!r} is a broken template ({error.message}); write a value as in {{{{ ds }}}}"
    return None


def _parts(path: str) -> _Parts:
    """The same for every spelling of one path."""
    path = _TEMPLATE.sub(lambda match: "".join(match[0].split()), path).removeprefix("file://")
    scheme, is_url, rest = path.partition("://")
    if is_url:
        bucket, _, key = rest.partition("/")
        return (scheme, bucket.rpartition("@")[2], *filter(None, key.split("/")))
    return tuple(os.path.abspath(os.path.expanduser(path)).rstrip("/").split("/"))


class SinkPaths:
    """The tasks that write to a path, found by any folder above it."""

    def __init__(self) -> None:
        self._at: dict[_Parts, list[pb.Task]] = defaultdict(list)
        self._below: dict[_Parts, list[tuple[_Parts, pb.Task]]] = defaultdict(list)

    def add(self, task: pb.Task) -> None:
        parts = _parts(task.pipe.sink)
        self._at[parts].append(task)
        for length in range(len(parts)):
            self._below[parts[:length]].append((parts, task))

    def writers(self, path: str) -> list[pb.Task]:
        """The tasks whose folder holds the path, lies inside it, or matches its glob."""
        pattern = _parts(path)
        fixed = tuple(takewhile(lambda part: not WILDCARD.search(_TEMPLATE.sub("", part)), pattern))
        above = [task for length in range(len(fixed) + 1) for task in self._at.get(fixed[:length], ())]
        return above + [task for parts, task in self._below.get(fixed, ()) if _overlaps(parts, pattern)]


def _overlaps(folder: _Parts, pattern: _Parts) -> bool:
    for part, wanted in zip(folder, pattern, strict=False):
        if wanted == "**":
            break
        if part != wanted and not fnmatchcase(part, wanted):
            return False
    return True
