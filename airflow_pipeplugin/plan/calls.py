"""How a function's parameters are filled: from blobs, from constants and with the context."""

import functools
import inspect
import re
import typing
from annotationlib import Format, ForwardRef, call_evaluate_function
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from inspect import Parameter
from typing import Any

from airflow_pipeplugin.arguments import Names, as_name, as_names
from airflow_pipeplugin.data.references import Blob
from airflow_pipeplugin.plan.model import History

Inputs = Names | Mapping[str, str]

CONTEXT = "ctx"
_ANYTHING = inspect.signature(lambda *args, **kwargs: None)


class NeedContext:
    """Stands for the task's context among a call's arguments."""


@dataclass(frozen=True, slots=True)
class Need:
    """Stands for a blob among a call's arguments."""

    name: str
    history: bool = False
    default: Any = Parameter.empty

    @property
    def optional(self) -> bool:
        return self.default is not Parameter.empty


@dataclass(slots=True)
class Call:
    """A function with its arguments. `problems` says why it could not be called that way."""

    function: Callable[..., Any]
    constants: Mapping[str, Any]
    outputs: list[str] = field(default_factory=list)
    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)
    takes_context: bool = False
    problems: list[str] = field(default_factory=list)

    def needs(self) -> list[Need]:
        return [argument for argument in (*self.args, *self.kwargs.values()) if isinstance(argument, Need)]


def bind(
    function: Callable[..., Any], inputs: Inputs | None, outputs: Names | None, constants: Mapping[str, Any]
) -> Call:
    """Work out a call from the function's signature."""
    outputs = default_outputs(function, name_of(function)) if outputs is None else as_names(outputs)
    call = Call(function, constants, outputs)
    _fill(call, _signature(function), inputs)
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        call.problems.append(f"calling {name_of(function)} would not run its body; remove its `async` or `yield`")
    return call


def default_outputs(function: Callable[..., Any], name: str) -> list[str]:
    """One blob called `name`; none for a nameless lambda or for a function that is annotated `-> None`."""
    returns_none = _signature(function).return_annotation in (None, "None", type(None))
    return [] if name == "<lambda>" or (returns_none and not inspect.isclass(function)) else [name]


def name_of(function: Any) -> str:
    """What users call a function, a partial, a class or a callable object."""
    while isinstance(function, functools.partial):
        function = function.func
    named = inspect.isroutine(function) or inspect.isclass(function) or "__name__" in getattr(function, "__dict__", ())
    return str(getattr(function, "__name__", type(function).__name__)) if named else type(function).__name__


def preset(function: Any) -> Mapping[str, Any]:
    """The keyword arguments that a partial has fixed. They are constants, not optional inputs."""
    return function.keywords if isinstance(function, functools.partial) else {}


def plain_function(function: Any) -> Any:
    """The function that a partial, a decorator, a method or a callable object ends up running."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return plain_function(function.func)
    if inspect.ismethod(function):
        return plain_function(function.__func__)
    return function if inspect.isroutine(function) else inspect.unwrap(type(function).__call__)


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    if not callable(function):
        raise TypeError(f"expected a function, not {type(function).__name__}; pipes and steps go to `group.add`")
    try:
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    except ValueError:  # many built-in functions have none
        return _ANYTHING


def _sources(
    open_parameters: list[Parameter], inputs: Inputs | None, *, takes_more: bool
) -> tuple[dict[str, str], list[str]]:
    """The blob for each parameter, and the listed `inputs` that are left over."""
    if inputs is None or isinstance(inputs, Mapping):
        renamed = {parameter: as_name("an input", blob) for parameter, blob in (inputs or {}).items()}
        return {p.name: p.name for p in open_parameters} | renamed, []
    names = [p.name for p in open_parameters if not (takes_more and p.kind == p.KEYWORD_ONLY)]
    listed = as_names(inputs)
    return dict(zip(names, listed, strict=False)), listed[len(names) :]


def _fill(call: Call, signature: inspect.Signature, inputs: Inputs | None) -> None:
    """Set the call's `args` and `kwargs`."""
    label, fixed = name_of(call.function), preset(call.function)
    given: dict[str, Any] = {key: Need(value.name) for key, value in fixed.items() if isinstance(value, Blob)}
    given |= {key: Need(value.name) if isinstance(value, Blob) else value for key, value in call.constants.items()}
    kinds = {parameter.kind for parameter in signature.parameters.values()}
    named = [p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    open_parameters = [p for p in named if p.name not in (CONTEXT, *given, *fixed)]
    sources, extra = _sources(open_parameters, inputs, takes_more=Parameter.VAR_POSITIONAL in kinds)

    for parameter in named:
        if parameter.name in given:
            argument = given.pop(parameter.name)
        elif parameter.name in sources:
            history = _is_history(parameter.annotation, call.function)
            argument = Need(sources.pop(parameter.name), history, parameter.default)
        elif parameter.name == CONTEXT and CONTEXT not in fixed:
            argument, call.takes_context = NeedContext(), True
        elif (argument := parameter.default) is Parameter.empty:
            call.problems.append(f"nothing fills {label}'s parameter {parameter.name!r}; add a blob to `inputs`")
        if parameter.kind == Parameter.POSITIONAL_ONLY or (extra and parameter.kind != Parameter.KEYWORD_ONLY):
            call.args.append(argument)
        else:
            call.kwargs[parameter.name] = argument

    if Parameter.VAR_POSITIONAL in kinds:
        call.args += map(Need, extra)
    else:
        sources |= {name: name for name in extra}
    surplus = {key: Need(name) for key, name in sources.items()} | given
    call.kwargs |= surplus
    if surplus and Parameter.VAR_KEYWORD not in kinds:
        call.problems.append(f"{label} has no parameter for {', '.join(map(repr, surplus))}; add one or drop the value")


def _is_history(annotation: Any, function: Any, aliases: tuple[Any, ...] = ()) -> bool:
    """`aliases` are those that it is part of, since an alias may name itself."""
    if isinstance(annotation, ForwardRef):
        annotation = annotation.evaluate(format=Format.STRING)
    if isinstance(annotation, str):  # never evaluated: it may name what only a type checker imports
        scope = getattr(plain_function(function), "__globals__", {})
        names = re.findall(r"[\w.]+", annotation)
        if any(name not in scope and name.rpartition(".")[2] == "History" for name in names):
            return True
        parts = [scope[name] for name in names if name in scope and not isinstance(scope[name], str)]
    elif isinstance(annotation, typing.TypeAliasType) and annotation not in aliases:
        function, aliases = annotation.evaluate_value, (*aliases, annotation)
        parts = [call_evaluate_function(function, Format.FORWARDREF)]
    else:
        parts = [typing.get_origin(annotation), *typing.get_args(annotation)]
    return annotation is History or any(part is not None and _is_history(part, function, aliases) for part in parts)
