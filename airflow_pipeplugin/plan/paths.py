"""Which sink paths a source path reads, judged from their text alone."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import takewhile

from airflow_pipeplugin.plan import plan_pb2 as pb

Parts = tuple[str, ...]

_TEMPLATE = re.compile(r"\{\{.*?\}\}")
_WILDCARD = re.compile(r"[*?\[]")


def parts_of(path: str) -> Parts:
    """The same for every spelling of one path."""
    path = _TEMPLATE.sub(lambda match: "".join(match[0].split()), path).removeprefix("file://")
    scheme, is_url, rest = path.partition("://")
    if is_url:
        bucket, _, key = rest.partition("/")
        return (scheme, bucket.rpartition("@")[2], *filter(None, key.split("/")))
    return tuple(os.path.abspath(os.path.expanduser(path)).rstrip("/").split("/"))


class SinkPaths:
    """The tasks that write to a path, found by any folder above it."""

    def __init__(self, tasks: Iterable[pb.Task]) -> None:
        self._at: dict[Parts, list[str]] = defaultdict(list)
        self._below: dict[Parts, list[tuple[Parts, str]]] = defaultdict(list)
        for task in tasks:
            if task.HasField("pipe") and task.pipe.sink:
                parts = parts_of(task.pipe.sink)
                self._at[parts].append(task.id)
                for length in range(len(parts)):
                    self._below[parts[:length]].append((parts, task.id))

    def writers(self, source: str) -> list[str]:
        """Ids of the tasks whose folder holds the source, lies inside it, or matches its glob."""
        pattern = parts_of(source)
        fixed = tuple(takewhile(lambda part: not _WILDCARD.search(_TEMPLATE.sub("", part)), pattern))
        above = [task for length in range(len(fixed) + 1) for task in self._at.get(fixed[:length], ())]
        return above + [task for parts, task in self._below.get(fixed, ()) if _overlaps(parts, pattern)]


def _overlaps(folder: Parts, pattern: Parts) -> bool:
    for part, wanted in zip(folder, pattern, strict=False):
        if wanted == "**":
            break
        if part != wanted and not fnmatchcase(part, wanted):
            return False
    return True
