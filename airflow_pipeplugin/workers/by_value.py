"""Pickles the functions and classes that a spawned worker cannot import."""

from annotationlib import Format, call_evaluate_function, get_annotations
from types import FunctionType
from typing import Any, TypeAliasType

import cloudpickle


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if type(value) is FunctionType:
            try:
                get_annotations(value)
            except Exception:  # cloudpickle evaluates them, and they may name what only a type checker imports
                value.__annotations__ = get_annotations(value, format=Format.STRING)
        elif type(value) is TypeAliasType:  # or it would be looked up by name, in a module that the worker lacks
            return TypeAliasType, (value.__name__, call_evaluate_function(value.evaluate_value, Format.STRING))
        return super().reducer_override(value)
