"""A stored run, as its user sees it."""

from collections.abc import Iterator, Mapping
from typing import Any

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.model import History
from airflow_pipeplugin.runtime.blobs import Blobs, Stored, StoredHistory, Version
from airflow_pipeplugin.runtime.folders import Folders
from airflow_pipeplugin.runtime.workspace import RunFolder, Workspace
from airflow_pipeplugin.state.storage import Storage

_copies = Folders()  # a path must outlive the `Run` that gave it, so these last as long as the process


class Run(Mapping[str, Any]):
    """The last version of each blob that the run's tasks wrote, by name. Params and inputs can be looked up too."""

    def __init__(self, folder: RunFolder, *, allow_pickle: bool = False) -> None:
        self.folder, self.run_id = folder, folder.run_id
        self._plan, self._record = folder.plan(), folder.started()
        self._blobs = Blobs(folder, self._plan, self._record, _copies, allow_pickle=allow_pickle, lenient=True)
        self._results = {blob.name: blob for blob in self._plan.results}

    @property
    def epochs(self) -> int:
        """How many epochs are finished."""
        return self.folder.epochs(self._plan, self._record)

    @property
    def params(self) -> dict[str, Any]:
        return self._record.params

    def history(self, name: str) -> History[Any]:
        """The blob's value at the end of each epoch."""
        writers = [writer for writer in self._writers(name) if writer.kind == pb.Writer.LAST]
        if not writers:
            raise KeyError(f"no epoch task of job {self._plan.name!r} writes the blob {name!r}")
        return StoredHistory(self._blobs.find_history(pb.Input(name=name, writers=writers), 0), self._blobs)

    def previews(self) -> dict[str, Any]:
        """For each blob, without loading it: its number, its dataset's URL, or None."""
        versions = {name: self._find(name) for name in self._results}
        return {
            name: self._blobs.home(version.unit).preview(version.entry)
            for name, version in versions.items()
            if isinstance(version, Stored) and version.unit
        }

    def __getitem__(self, name: str) -> Any:
        if version := self._find(name):
            return self._blobs.load(version)
        raise KeyError(f"run {self.run_id!r} has no blob {name!r}; it has {', '.join(self) or 'none'}")

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._find(name) is not None

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, self._results)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<Run {self.run_id!r} of job {self._plan.name!r} in {self.folder.storage.url}>"

    def _writers(self, name: str) -> list[pb.Writer]:
        return list(self._results[name].writers) if name in self._results else []

    def _find(self, name: str) -> Version | None:
        given = [pb.Writer(kind=pb.Writer.PARAM), pb.Writer(kind=pb.Writer.EXTERNAL)]
        return self._blobs.find(pb.Input(name=name, writers=[*self._writers(name), *given]), 0)


def open_run(
    workspace: Workspace,
    job_name: str,
    run_id: str,
    dag_id: str | None = None,
    *,
    group_id: str | None = None,
    allow_pickle: bool = False,
) -> Run:
    """Any stored run, also one that Airflow made. `dag_id` and `group_id` are needed only where several match.

    Loading a pickle can run any code, so pickled blobs are refused unless `allow_pickle` is set here too.
    """
    found = [
        folder
        for folder in RunFolder.find(workspace, dag_id=dag_id, run_id=run_id)
        if folder.started().job == job_name and group_id in (None, folder.group_id)
    ]
    if not found:
        url = Storage.at(workspace).url
        raise FileNotFoundError(
            f"{url} holds no run {run_id!r} of job {job_name!r}; `pipeplugin status` lists its runs"
        )
    if len(found) > 1:
        places = "; ".join(f"dag_id={folder.dag_id!r}, group_id={folder.group_id!r}" for folder in found)
        raise ValueError(f"several runs of job {job_name!r} are called {run_id!r}; choose one of: {places}")
    return Run(found[0], allow_pickle=allow_pickle)
