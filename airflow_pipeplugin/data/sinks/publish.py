"""A task's staged parts become a dataset: one schema, files of a sensible size, and a manifest."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from airflow_pipeplugin.data.block import Rejected
from airflow_pipeplugin.data.dataset import Dataset
from airflow_pipeplugin.data.sinks.ahead import Ahead
from airflow_pipeplugin.data.sinks.base import Pieces, Sink, load_format
from airflow_pipeplugin.data.sinks.folder import Draft, replace_version
from airflow_pipeplugin.data.sinks.manifest import VERSION, DatasetError, Manifest, Section, identity, rejected_file
from airflow_pipeplugin.data.sinks.staging import Locate, Part, PartFields, Staged
from airflow_pipeplugin.data.stream import Setting
from airflow_pipeplugin.state.storage import Storage


def publish(
    sink: Sink,
    parts: Sequence[PartFields],
    rejected: Sequence[Rejected],
    setting: Setting,
    *,
    add: bool = False,
    locate: Locate | None = None,
    ahead: Ahead | None = None,
) -> Dataset:
    """Replace what we wrote to the sink's folder; with `add`, only what this run wrote. Safe to repeat."""
    folder = sink.destination(setting)
    staged = Staged(setting.staging, [Part(*part) for part in parts], locate)
    output = _Output(sink.extension, folder, staged, rejected, setting.run_key, add, ahead)
    return Dataset(folder.url, replace_version(folder, output.draft, setting.check_fence), output.records)


@dataclass(frozen=True)
class _Output:
    extension: str
    folder: Storage
    staged: Staged
    rejected: Sequence[Rejected]
    run: str
    add: bool
    ahead: Ahead | None

    @property
    def records(self) -> int:
        return sum(part.records for part in self.staged.parts)

    def draft(self, current: Manifest | None, token: str) -> Draft:
        kept, slot = self._kept(current)
        earlier = current.schema if current and any(section.files for section in kept) else b""
        schema = load_format(self.extension).common_schema(self.staged, earlier)

        groups = self.staged.groups()
        if not groups and not any(section.files for section in kept):
            groups = [range(0)]  # other readers refuse a folder with no file
        named = {f"part-{slot:06}-{index:05}-{token}.{self.extension}": group for index, group in enumerate(groups)}
        files: dict[str, Callable[[], None]] = {
            name: partial(self._join, name, group, schema) for name, group in named.items()
        }
        own = Section(token, self.run, slot, self.records, len(self.rejected), list(files))

        if schema != earlier:
            renamed = {name: f"{identity(name)}.{token}.{self.extension}" for section in kept for name in section.files}
            files |= {new: partial(self._rewrite, old, new, schema) for old, new in renamed.items()}
            kept = [_rewritten(section, renamed, current.schema if current else b"") for section in kept]
        if self.rejected:
            files[rejected_file(token)] = partial(self.folder.write, rejected_file(token), self._rejected_lines())
        sections = sorted([*kept, own], key=lambda section: section.slot)
        return Draft(Manifest(VERSION, self.extension, schema, sections), files)

    def _join(self, name: str, group: range, schema: bytes) -> None:
        if not (self.ahead and self.ahead.give_name(group, schema, self.folder, name)):
            self.folder.write(name, load_format(self.extension).join(self.staged, group, schema))

    def _rewrite(self, old: str, new: str, schema: bytes) -> None:
        self.folder.write(new, load_format(self.extension).rewrite(self.folder, old, schema))

    def _kept(self, current: Manifest | None) -> tuple[list[Section], int]:
        """The sections of other runs that stay, and the slot for this run's."""
        if current is None or not self.add:
            return [], 0
        present = set(self.folder.list())
        kept = [_still_there(section, present) for section in current.sections if section.run != self.run]
        if current.format != self.extension and any(section.files for section in kept):
            raise DatasetError(
                f"{self.folder.url} holds the {current.format} files of earlier runs, so {self.extension} files "
                "cannot be added to it. Write them to another folder."
            )
        own = (section.slot for section in current.sections if section.run == self.run)
        return kept, next(own, current.sections[-1].slot + 1)

    def _rejected_lines(self) -> Pieces:
        fields = ("file", "line", "cause", "record")
        return (json.dumps({key: getattr(each, key) for key in fields}).encode() + b"\n" for each in self.rejected)


def _rewritten(section: Section, renamed: dict[str, str], schema: bytes) -> Section:
    files = [renamed[name] for name in section.files]
    return replace(section, files=files, schema=schema if section.schema is None else section.schema)


def _still_there(section: Section, present: set[str]) -> Section:
    """A section without the file that only stood for an empty dataset, and without any that the user has deleted."""
    if not section.records:
        return replace(section, files=[])
    files = [name for name in section.files if name in present]
    return section if files == section.files else replace(section, id="", rejected=0, files=files)
