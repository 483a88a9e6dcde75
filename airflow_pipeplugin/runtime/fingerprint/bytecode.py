"""What a function does and which names it reaches, whatever its comments, docstring and line numbers."""

import dis
import os
import re
import sys
import sysconfig
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import find_spec, resolve_name
from types import CodeType, ModuleType

from airflow_pipeplugin.runtime.fingerprint.worker_counts import worker_counts

_INSTALLED = (
    os.path.join(sysconfig.get_path("stdlib"), ""),
    os.path.join(os.path.dirname(os.path.dirname(os.path.dirname(__file__))), ""),
)


@dataclass
class Reading:
    """Of a function and those nested in it."""

    steps: list[object] = field(default_factory=list)
    literals: list[object] = field(default_factory=list)
    names: dict[str, None] = field(default_factory=dict)
    attributes: dict[str, None] = field(default_factory=dict)
    imports: list[str] = field(default_factory=list)  # relative ones start with dots
    variables: set[str] = field(default_factory=set)  # the parameters, locals and closure variables that it uses
    in_worker_counts: set[str] = field(default_factory=set)  # those that it works out a number of workers from

    @property
    def only_for_workers(self) -> set[str]:
        return self.in_worker_counts - self.variables


def read(code: CodeType, reading: Reading | None = None) -> Reading:
    reading = reading or Reading()
    reading.steps += [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], code.co_exceptiontable]
    instructions = [part for op in dis.get_instructions(code) if op.opname != "EXTENDED_ARG" for part in _parts(op)]
    counts = worker_counts(code, instructions)
    for at, op in enumerate(instructions):
        argument = code.co_consts[op.arg or 0] if op.opcode in dis.hasconst else op.argval
        if op.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_FROM_DICT_OR_DEREF", "STORE_FAST")):
            (reading.in_worker_counts if at in counts else reading.variables).add(argument)
        if at in counts:
            continue
        if isinstance(argument, CodeType):
            read(argument, reading)
        elif at + 1 == len(instructions) or instructions[at + 1].argval not in ("__firstlineno__", "__doc__"):
            reading.steps.append((op.opname, argument if op.opcode in dis.hasconst else str(argument)))
            if op.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and type(argument) in (int, float):
                reading.literals.append(argument)
        if op.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            reading.names[argument] = None
        elif op.opname in ("LOAD_ATTR", "IMPORT_FROM"):
            reading.attributes[argument] = None
        elif op.opname == "IMPORT_NAME":
            module = "." * instructions[at - 2].argval + argument
            members = instructions[at - 1].argval or ()
            reading.imports += [module, *(f"{module}{argument and '.'}{member}" for member in members)]
    return reading


def _parts(op: dis.Instruction) -> list[dis.Instruction]:
    """Two loads or stores of locals may be compiled to one instruction, although they serve different arguments."""
    if op.opcode not in dis.haslocal or not isinstance(op.argval, tuple):
        return [op]
    kinds = re.findall(r"(?:LOAD|STORE)_FAST", op.opname)
    return [
        op._replace(opname=kind, opcode=dis.opmap[kind], argval=name, label=label)
        for kind, name, label in zip(kinds, op.argval, (op.label, None), strict=True)
    ]


def is_users(module: str | None, file: str | None = None) -> bool:
    """Whether a module lies outside the standard library and the installed packages."""
    file = file or getattr(sys.modules.get(module or ""), "__file__", None)
    if file is None:
        return module is not None and module.partition(".")[0] not in sys.stdlib_module_names and not _installed(module)
    return _is_users_file(file)


def import_if_users(name: str, package: str | None) -> ModuleType | None:
    """The module of an `import` within a function, unless it is an installed one: those may take seconds to load."""
    try:
        name = resolve_name(name, package)
        top = name.partition(".")[0]
        spec = None if top in sys.modules else find_spec(top)
        if spec and not _is_users_file(spec.origin or next(iter(spec.submodule_search_locations or ()), "")):
            return None
        return import_module(name) if spec or (top in sys.modules and is_users(top)) else None
    except Exception:  # a member rather than a module, or a failure that the task will meet itself
        return None


def _installed(module: str) -> bool:
    """For a module with no file: a namespace package, part of an extension, or one that was never registered."""
    top = sys.modules.get(module.partition(".")[0])
    where = getattr(top, "__file__", None) or next(iter(getattr(top, "__path__", ())), None)
    return where is not None and not _is_users_file(where)


@cache
def _is_users_file(file: str) -> bool:
    folders = file.split(os.sep)
    return not (
        file in ("built-in", "frozen")
        or file.startswith(_INSTALLED)
        or "site-packages" in folders
        or "dist-packages" in folders
    )
