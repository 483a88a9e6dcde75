"""Finds locals that a feed loop builds up, and that a retry would reset while the feed carries on.

This reads source text, so it goes by the common shapes. Where a value may be part of the saved state, it is silent.
"""

import ast
from collections.abc import Iterable, Iterator
from math import inf

from airflow_pipeplugin.plan.calls import CONTEXT, Call, plain_function
from airflow_pipeplugin.plan.findings import Finding
from airflow_pipeplugin.plan.syntax import bindings_in, called, inside, names_in, parse_function, root_name

Loop = ast.For | ast.While

_SAVING = {"resume", "keep"}
_GROWING = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "subtract"}
_CONTAINERS = {"list", "dict", "set", "bytearray", "Counter", "OrderedDict", "defaultdict", "deque"}
_ARRAYS = {"zeros", "zeros_like", "ones", "empty", "full"}
_GATHERING = _CONTAINERS | {"tuple", "sorted", "sum", "min", "max", "mean", "fmean", "fsum"}
_DISPLAYS = ast.List | ast.Dict | ast.Set | ast.ListComp | ast.DictComp | ast.SetComp


def unsaved_state(calls: Iterable[Call], task: str) -> list[Finding]:
    """The findings of one task's ops."""
    functions = (plain_function(call.function) for call in calls if call.takes_context)
    codes = [function.__code__ for function in functions if hasattr(function, "__code__")]
    trees = [(code.co_filename, parse_function(code)) for code in codes if {"feed", *_SAVING} & set(code.co_names)]
    scopes = [(file, _Scope(tree)) for file, tree in trees if tree is not None]
    if not any(scope.saves for _, scope in scopes):
        return []
    return [
        Finding("unsaved-state", "error", message, file, line, task)
        for file, scope in scopes
        for line, message in scope.faults()
    ]


def _is_context_call(node: ast.AST, methods: set[str]) -> bool:
    return isinstance(node, ast.Call) and called(node) in methods and root_name(node.func) == CONTEXT


class _Scope:
    """One function: its feeds, and which of its names may lead to saved values."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self.nodes = inside(function)
        self.bindings = list(bindings_in(self.nodes))
        self.parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
        self.outer = {name for n in self.nodes if isinstance(n, (ast.Global, ast.Nonlocal)) for name in n.names}
        self.saves = [n for n in self.nodes if isinstance(n, ast.Call) and _is_context_call(n, _SAVING)]
        self.feeds: set[str] = set()
        iterated = [node.iter for node in self.nodes if isinstance(node, ast.For)]
        for target, value in self.bindings:
            if value not in iterated and self._is_feed(value):
                self.feeds.add(target.id)
        self.handed_over = self._handed_over()
        self.restored = self._derived_from(set())  # the namespaces, and what is taken from them
        self.saved = self._derived_from(self.handed_over)

    def faults(self) -> Iterator[tuple[int, str]]:
        discarded = [node.value for node in self.nodes if isinstance(node, ast.Expr)]
        for node in self.nodes:
            if isinstance(node, Loop) and self._takes_batches(node):
                yield from self._loop_faults(node)
            elif isinstance(node, ast.Call) and self._counts_from_the_start(node):
                yield node.lineno, "a retry carries on in the feed, but `enumerate` starts again; use `feed.index`"
            elif isinstance(node, ast.expr) and self._gathers(node) and node not in discarded:
                remedy = "use a loop that adds to a value from `ctx.resume`"
                yield node.lineno, f"after a retry this gathers only the feed's remaining batches; {remedy}"

    def _is_feed(self, node: ast.AST) -> bool:
        """Also a feed inside a wrapper, such as `tqdm` or `zip`."""
        match node:
            case ast.Name(name):
                return name in self.feeds
            case ast.GeneratorExp(_, generators):
                return any(self._is_feed(generator.iter) for generator in generators)
            case ast.Call(_, args) if called(node) not in _GATHERING | {"next"}:
                return _is_context_call(node, {"feed"}) or any(map(self._is_feed, args))
        return False

    def _takes_batches(self, loop: Loop) -> bool:
        if isinstance(loop, ast.For) and self._is_feed(loop.iter):
            return True
        return any(
            isinstance(n, ast.Call) and called(n) == "next" and any(map(self._is_feed, n.args)) for n in inside(loop)
        )

    def _counts_from_the_start(self, call: ast.Call) -> bool:
        if called(call) != "enumerate" or not any(map(self._is_feed, call.args[:1])):
            return False
        starts = [*call.args[1:], *call.keywords]
        return not any(names_in(start) & (self.feeds | self.restored) for start in starts)

    def _gathers(self, node: ast.expr) -> bool:
        if isinstance(node, (ast.ListComp, ast.SetComp, ast.DictComp)):
            return any(self._is_feed(generator.iter) for generator in node.generators)
        return isinstance(node, ast.Call) and called(node) in _GATHERING and any(map(self._is_feed, node.args))

    def _handed_over(self) -> set[str]:
        """The names given to `resume` or `keep`, and those that these were made from."""
        names = {name for call in self.saves for name in names_in(call)} - {CONTEXT}
        while more := {n for target, value in self.bindings if target.id in names for n in names_in(value)} - names:
            names |= more
        return (names - {CONTEXT}) & (self.parameters | {target.id for target, _ in self.bindings})

    def _derived_from(self, names: set[str]) -> set[str]:
        def is_derived(value: ast.expr) -> bool:
            mentions = bool(names_in(value) & names) or any(node in self.saves for node in ast.walk(value))
            return mentions and called(value) not in _ARRAYS  # `zeros(len(model))` is no part of the model

        while more := {target.id for target, value in self.bindings if is_derived(value)} - names:
            names = names | more
        return names

    def _loop_faults(self, loop: Loop) -> Iterator[tuple[int, str]]:
        reported: set[str] = set()
        nodes = inside(loop)
        for node in (node for node in nodes if isinstance(node, (ast.stmt, ast.Call))):
            for name, is_lost in self._changes(node, loop):
                if is_lost and name not in reported | self.outer and not _is_renewed(name, loop):
                    reported.add(name)
                    remedy = f"declare it with `state = ctx.resume({name}=...)` and use `state.{name}`"
                    problem = f"{name!r} is built up in a feed loop, and a retry would reset it"
                    yield node.lineno, f"{problem}; {remedy}"
        for target, _ in bindings_in(nodes):
            if (name := target.id) not in reported | self.outer and self._is_last_value_lost(name, loop):
                reported.add(name)
                problem = f"a retry may skip the batch that last set {name!r}, and go on with its value from before"
                yield target.lineno, f"{problem}; declare it with `ctx.resume({name}=...)`"

    def _is_last_value_lost(self, name: str, loop: Loop) -> bool:
        """With no value before the loop, a retry fails on the name and starts over, so nothing is silently wrong."""
        lines, end = [target.lineno for target, _ in self.bindings if target.id == name], loop.end_lineno or 0
        until = min((line for line in lines if line > end), default=inf)
        later = (node for node in self.nodes if isinstance(node, ast.stmt) and end < node.lineno < until)
        has_default = min(lines) < loop.lineno and not any(names_in(v) & self.saved for v in self._values(name)[:1])
        return has_default and name not in self.handed_over and self._affects_result(name, later)

    def _affects_result(self, name: str, nodes: Iterable[ast.AST]) -> bool:
        """Whether one of these returns the name's value, or puts it into the saved state."""
        return any(
            name in names_in(node.value)
            and (isinstance(node, ast.Return) or any(_stores_in(part, self.restored) for part in ast.walk(node)))
            for node in nodes
            if isinstance(node, (ast.Return, ast.Assign, ast.AugAssign))
        )

    def _changes(self, node: ast.AST, loop: Loop) -> Iterator[tuple[str, bool]]:
        """The names whose old value this node builds on, and whether a retry loses that."""
        match node:
            case ast.AugAssign(ast.Name(name)):
                may_be_in_place = name in self.saved and not self._is_number(name)
                yield name, not may_be_in_place and not self._is_written_back(name, loop)
            case ast.AugAssign(target) if root := root_name(target):
                yield root, self._is_unsaved(root) and (root in self.parameters or self._is_container(root, _ARRAYS))
            case ast.Call(ast.Attribute(owner, method), [_, *_]) if method in _GROWING and (root := root_name(owner)):
                is_input_list = root in self.parameters and method in ("append", "extend")
                yield root, self._is_unsaved(root) and (is_input_list or self._is_container(root, set()))
            case ast.Assign([ast.Subscript(_, key) as target], value) if root := root_name(target):
                fills = (
                    bool(names_in(key)) and not isinstance(key, (ast.Slice, ast.Tuple)) and self._outlives(root, loop)
                )
                is_own = self._is_unsaved(root) and self._is_container(root, _ARRAYS)
                yield root, is_own and (root in names_in(value) or fills)
            case ast.Assign():
                for target, value in bindings_in([node, *inside(node)]):
                    name = target.id
                    matters = self._outlives(name, loop) or self._affects_result(name, inside(loop))
                    builds = _builds_on(value, name) or (_is_compared(name, loop) and matters)
                    may_be_same = isinstance(value, ast.Call) and self._is_restored_in_place(name)
                    yield name, builds and not may_be_same and not self._is_written_back(name, loop)

    def _is_unsaved(self, name: str) -> bool:
        return name not in self.saved and name != CONTEXT

    def _values(self, name: str) -> list[ast.expr]:
        return [value for target, value in self.bindings if target.id == name]

    def _is_container(self, name: str, more: set[str]) -> bool:
        return any(isinstance(value, _DISPLAYS) or called(value) in _CONTAINERS | more for value in self._values(name))

    def _is_number(self, name: str) -> bool:
        """Whether `+=` surely makes a new object, leaving the saved one as it was."""
        constants = {k.arg for call in self.saves for k in call.keywords if isinstance(k.value, ast.Constant)}
        return any(
            isinstance(value, ast.Constant) or (isinstance(value, ast.Attribute) and value.attr in constants)
            for value in self._values(name)
        )

    def _is_restored_in_place(self, name: str) -> bool:
        return name in self.handed_over and not self._is_number(name)

    def _is_written_back(self, name: str, loop: Loop) -> bool:
        """As in `total = state.total`, and in the loop `state.total = total`."""
        starts_restored = self._is_restored_in_place(name) or any(
            target.id == name and target.lineno < loop.lineno and names_in(value) & self.restored
            for target, value in self.bindings
        )
        return starts_restored and any(
            name in names_in(node) and any(_stores_in(part, self.restored) for part in ast.walk(node))
            for node in inside(loop)
            if isinstance(node, ast.Assign)
        )

    def _outlives(self, name: str, loop: Loop) -> bool:
        end = loop.end_lineno or loop.lineno
        return any(isinstance(node, ast.Name) and node.id == name and node.lineno > end for node in self.nodes)


def _stores_in(node: ast.AST, roots: set[str]) -> bool:
    is_part = isinstance(node, (ast.Attribute, ast.Subscript)) and isinstance(node.ctx, ast.Store)
    return is_part and root_name(node) in roots


def _builds_on(value: ast.expr, name: str) -> bool:
    """`total + x` and `max(best, x)` do; `model.to(device)` and `cached or load()` may well give the same object."""
    if isinstance(value, ast.BoolOp) or (isinstance(value, ast.Call) and root_name(value.func) == name):
        return False
    return name in names_in(value)


def _is_compared(name: str, loop: ast.AST) -> bool:
    """As in `if loss < best: best = loss`."""
    orderings = (
        n for n in inside(loop) if isinstance(n, ast.Compare) and not isinstance(n.ops[0], (ast.Is, ast.IsNot))
    )
    return any(name in names_in(node) for node in orderings)


def _is_renewed(name: str, loop: Loop) -> bool:
    """Whether each pass makes the value anew before it uses it, or empties it."""
    nodes = [loop, *inside(loop)]
    uses = (node for node in nodes if isinstance(node, ast.Name) and node.id == name)
    first_use = min(uses, key=lambda node: (node.lineno, node.col_offset))
    is_rebound = any(target is first_use and name not in names_in(value) for target, value in bindings_in(nodes))
    return is_rebound or any(_overwritten(statement) == name for statement in loop.body)


def _overwritten(statement: ast.stmt) -> str | None:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "clear" | "fill" | "zero_"))):
            return name
        case ast.Assign([ast.Subscript(ast.Name(name), ast.Slice(None, None))], value) if name not in names_in(value):
            return name
    return None
