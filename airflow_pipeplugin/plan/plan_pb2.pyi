from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Plan(_message.Message):
    __slots__ = ("name", "location", "max_epochs", "params", "external", "nodes", "tasks", "stops", "results")
    NAME_FIELD_NUMBER: _ClassVar[int]
    LOCATION_FIELD_NUMBER: _ClassVar[int]
    MAX_EPOCHS_FIELD_NUMBER: _ClassVar[int]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    EXTERNAL_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    STOPS_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    location: Location
    max_epochs: int
    params: _containers.RepeatedCompositeFieldContainer[Constant]
    external: _containers.RepeatedScalarFieldContainer[str]
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    tasks: _containers.RepeatedCompositeFieldContainer[Task]
    stops: _containers.RepeatedCompositeFieldContainer[Task]
    results: _containers.RepeatedCompositeFieldContainer[Input]
    def __init__(self, name: _Optional[str] = ..., location: _Optional[_Union[Location, _Mapping]] = ..., max_epochs: _Optional[int] = ..., params: _Optional[_Iterable[_Union[Constant, _Mapping]]] = ..., external: _Optional[_Iterable[str]] = ..., nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., tasks: _Optional[_Iterable[_Union[Task, _Mapping]]] = ..., stops: _Optional[_Iterable[_Union[Task, _Mapping]]] = ..., results: _Optional[_Iterable[_Union[Input, _Mapping]]] = ...) -> None: ...

class Location(_message.Message):
    __slots__ = ("file", "line")
    FILE_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    file: str
    line: int
    def __init__(self, file: _Optional[str] = ..., line: _Optional[int] = ...) -> None: ...

class Node(_message.Message):
    __slots__ = ("name", "queue", "workspace")
    NAME_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    name: str
    queue: str
    workspace: str
    def __init__(self, name: _Optional[str] = ..., queue: _Optional[str] = ..., workspace: _Optional[str] = ...) -> None: ...

class Task(_message.Message):
    __slots__ = ("id", "group", "name", "location", "node", "always", "version", "workers", "shards", "inputs", "outputs", "after", "upstream", "problems", "step", "pipe")
    ID_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    LOCATION_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    ALWAYS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    UPSTREAM_FIELD_NUMBER: _ClassVar[int]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    PIPE_FIELD_NUMBER: _ClassVar[int]
    id: str
    group: str
    name: str
    location: Location
    node: str
    always: bool
    version: str
    workers: int
    shards: int
    inputs: _containers.RepeatedCompositeFieldContainer[Input]
    outputs: _containers.RepeatedScalarFieldContainer[str]
    after: _containers.RepeatedScalarFieldContainer[str]
    upstream: _containers.RepeatedScalarFieldContainer[str]
    problems: _containers.RepeatedScalarFieldContainer[str]
    step: Step
    pipe: Pipe
    def __init__(self, id: _Optional[str] = ..., group: _Optional[str] = ..., name: _Optional[str] = ..., location: _Optional[_Union[Location, _Mapping]] = ..., node: _Optional[str] = ..., always: bool = ..., version: _Optional[str] = ..., workers: _Optional[int] = ..., shards: _Optional[int] = ..., inputs: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., outputs: _Optional[_Iterable[str]] = ..., after: _Optional[_Iterable[str]] = ..., upstream: _Optional[_Iterable[str]] = ..., problems: _Optional[_Iterable[str]] = ..., step: _Optional[_Union[Step, _Mapping]] = ..., pipe: _Optional[_Union[Pipe, _Mapping]] = ...) -> None: ...

class Input(_message.Message):
    __slots__ = ("name", "optional", "history", "writers", "carried")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPTIONAL_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    WRITERS_FIELD_NUMBER: _ClassVar[int]
    CARRIED_FIELD_NUMBER: _ClassVar[int]
    name: str
    optional: bool
    history: bool
    writers: _containers.RepeatedCompositeFieldContainer[Writer]
    carried: bool
    def __init__(self, name: _Optional[str] = ..., optional: bool = ..., history: bool = ..., writers: _Optional[_Iterable[_Union[Writer, _Mapping]]] = ..., carried: bool = ...) -> None: ...

class Writer(_message.Message):
    __slots__ = ("kind", "task")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        THIS: _ClassVar[Writer.Kind]
        PREVIOUS: _ClassVar[Writer.Kind]
        LAST: _ClassVar[Writer.Kind]
        PARAM: _ClassVar[Writer.Kind]
        EXTERNAL: _ClassVar[Writer.Kind]
    THIS: Writer.Kind
    PREVIOUS: Writer.Kind
    LAST: Writer.Kind
    PARAM: Writer.Kind
    EXTERNAL: Writer.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    kind: Writer.Kind
    task: str
    def __init__(self, kind: _Optional[_Union[Writer.Kind, str]] = ..., task: _Optional[str] = ...) -> None: ...

class Pipe(_message.Message):
    __slots__ = ("calls", "sources", "sink", "remembers")
    CALLS_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    SINK_FIELD_NUMBER: _ClassVar[int]
    REMEMBERS_FIELD_NUMBER: _ClassVar[int]
    calls: _containers.RepeatedCompositeFieldContainer[PipeCall]
    sources: _containers.RepeatedScalarFieldContainer[str]
    sink: str
    remembers: bool
    def __init__(self, calls: _Optional[_Iterable[_Union[PipeCall, _Mapping]]] = ..., sources: _Optional[_Iterable[str]] = ..., sink: _Optional[str] = ..., remembers: bool = ...) -> None: ...

class PipeCall(_message.Message):
    __slots__ = ("name", "arguments", "pipes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    PIPES_FIELD_NUMBER: _ClassVar[int]
    name: str
    arguments: _containers.RepeatedCompositeFieldContainer[Constant]
    pipes: _containers.RepeatedCompositeFieldContainer[Pipe]
    def __init__(self, name: _Optional[str] = ..., arguments: _Optional[_Iterable[_Union[Constant, _Mapping]]] = ..., pipes: _Optional[_Iterable[_Union[Pipe, _Mapping]]] = ...) -> None: ...

class Constant(_message.Message):
    __slots__ = ("name", "text", "size")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    name: str
    text: str
    size: int
    def __init__(self, name: _Optional[str] = ..., text: _Optional[str] = ..., size: _Optional[int] = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ("kind", "location", "steps", "function", "reads", "writes", "constants", "count", "seconds", "queue", "debug", "stops", "problems")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        OP: _ClassVar[Step.Kind]
        SERIAL: _ClassVar[Step.Kind]
        PARALLEL: _ClassVar[Step.Kind]
        LOOP: _ClassVar[Step.Kind]
        INSTANCES: _ClassVar[Step.Kind]
        SETUP: _ClassVar[Step.Kind]
        FINISH: _ClassVar[Step.Kind]
        EVERY: _ClassVar[Step.Kind]
        STOP_IF: _ClassVar[Step.Kind]
        PUT: _ClassVar[Step.Kind]
        GET: _ClassVar[Step.Kind]
        CLOSE: _ClassVar[Step.Kind]
    OP: Step.Kind
    SERIAL: Step.Kind
    PARALLEL: Step.Kind
    LOOP: Step.Kind
    INSTANCES: Step.Kind
    SETUP: Step.Kind
    FINISH: Step.Kind
    EVERY: Step.Kind
    STOP_IF: Step.Kind
    PUT: Step.Kind
    GET: Step.Kind
    CLOSE: Step.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    LOCATION_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    READS_FIELD_NUMBER: _ClassVar[int]
    WRITES_FIELD_NUMBER: _ClassVar[int]
    CONSTANTS_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    DEBUG_FIELD_NUMBER: _ClassVar[int]
    STOPS_FIELD_NUMBER: _ClassVar[int]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    kind: Step.Kind
    location: Location
    steps: _containers.RepeatedCompositeFieldContainer[Step]
    function: str
    reads: _containers.RepeatedCompositeFieldContainer[Read]
    writes: _containers.RepeatedScalarFieldContainer[str]
    constants: _containers.RepeatedCompositeFieldContainer[Constant]
    count: int
    seconds: float
    queue: Queue
    debug: bool
    stops: bool
    problems: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, kind: _Optional[_Union[Step.Kind, str]] = ..., location: _Optional[_Union[Location, _Mapping]] = ..., steps: _Optional[_Iterable[_Union[Step, _Mapping]]] = ..., function: _Optional[str] = ..., reads: _Optional[_Iterable[_Union[Read, _Mapping]]] = ..., writes: _Optional[_Iterable[str]] = ..., constants: _Optional[_Iterable[_Union[Constant, _Mapping]]] = ..., count: _Optional[int] = ..., seconds: _Optional[float] = ..., queue: _Optional[_Union[Queue, _Mapping]] = ..., debug: bool = ..., stops: bool = ..., problems: _Optional[_Iterable[str]] = ...) -> None: ...

class Read(_message.Message):
    __slots__ = ("name", "optional", "history")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPTIONAL_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    name: str
    optional: bool
    history: bool
    def __init__(self, name: _Optional[str] = ..., optional: bool = ..., history: bool = ...) -> None: ...

class Queue(_message.Message):
    __slots__ = ("name", "fields", "capacity")
    NAME_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_FIELD_NUMBER: _ClassVar[int]
    name: str
    fields: _containers.RepeatedScalarFieldContainer[str]
    capacity: int
    def __init__(self, name: _Optional[str] = ..., fields: _Optional[_Iterable[str]] = ..., capacity: _Optional[int] = ...) -> None: ...
