"""Random jobs and step trees hold the analyzer to the runtime. They are written as source, a step on each line."""

import itertools
import random
from collections import ChainMap
from dataclasses import dataclass, field

import pytest

from airflow_pipeplugin import Job, steps
from tests.support.steps import errors, job_of, run

BLOBS = ["a", "b", "c", "d"]
GIVEN = {"a": 1}


def mixed(*values, salt):
    """Any other input, or order of writes, gives another result."""
    return hash((salt, *values)) % 1009


def is_even(value):
    return value % 2 == 0


@dataclass(eq=False)
class Tree:
    text: str
    children: list | None = None
    reads: list = field(default_factory=list)
    writes: str | None = None
    count: int = 1
    options: str = ""
    line: int = 0

    @property
    def kind(self):
        return self.text.partition("(")[0]

    def blocks(self):
        if self.children is not None:
            yield self
            for child in self.children:
                yield from child.blocks()

    def write_source(self, lines):
        self.line = len(lines) + 1
        lines.append(self.text + ("," if self.children is None else ""))
        for child in self.children or ():
            child.write_source(lines)
        if self.children is not None:
            lines.append(f"times={self.count})," if self.kind == "Loop" else f"{self.options}),")
        return lines

    def build(self):
        queues = {name: steps.Queue(name, ["value"], 2) for name in ("q", "r", "unread")}
        scope = {**vars(steps), **queues, "mixed": mixed, "is_even": is_even, "__name__": "tree"}
        return eval(compile("\n".join(self.write_source([])), "tree.py", "eval"), scope)[0]


def op(reads, writes, salt=0):
    return Tree(f"Op(mixed, inputs={reads}, outputs=[{writes!r}], salt={salt})", reads=reads, writes=writes, count=salt)


def random_tree(rng, kinds, depth=3):
    def some(least=1):
        return [random_tree(rng, kinds, depth - 1) for _ in range(rng.randint(least, 3))]

    count, blob = rng.choice([0, 1, 2, 2, 3]), rng.choice(BLOBS)
    match rng.choice(kinds) if depth and rng.random() < 0.6 else "op":
        case "op":
            return op(rng.choices(BLOBS, [3, 2, 1, 1], k=rng.randrange(2)), blob, rng.randrange(1000))
        case "stop":
            flag = f"flag{rng.randrange(10**9)}"
            decide = Tree(f"Op(is_even, inputs=['a'], outputs=[{flag!r}])")
            return Tree("Serial(", [decide, Tree(f"StopIf({flag!r})")])
        case "queue":
            name, wrap = rng.choice("qr"), lambda parts: Tree(rng.choice(["Loop(", "Serial("]), parts, count=count)
            ends = [Tree(f"{name}.put('a')"), Tree(f"{name}.get({blob!r})")]
            return Tree("Parallel(", [wrap([end, *some(0)[:1]]) for end in ends])
        case "Every":
            return Tree("Every(0.0001,", some()[:1])
        case "framed":
            options = f"setup={op([], blob).text}, finish={op([rng.choice(BLOBS)], 'ended').text}"
            return Tree(f"Instances({count + 1},", some(), options=options)
        case "Instances":
            return Tree(f"Instances({count + 1},", some(), count=count + 1)
        case kind:
            return Tree(f"{kind}(", some(), count=count)


def sound_tree(rng, kinds):
    """A tree of some size that the analyzer passes, as it does a last read of each of the outputs."""
    while True:
        outputs = rng.sample(BLOBS, rng.randrange(3))
        tree = Tree("Serial(", [*(random_tree(rng, kinds) for _ in range(2)), op(outputs, "last")])
        if len(tree.write_source([])) > 8 and not errors(job_of(tree.build(), outputs, **GIVEN)):
            return tree, outputs


def interpret(tree, blobs, order):
    """What the tree gives if its branches run one after another, in this order."""
    if tree.kind == "Op":
        blobs[tree.writes] = mixed(*(blobs[name] for name in tree.reads), salt=tree.count)
        return
    for _ in range(tree.count if tree.kind in ("Loop", "Instances") else 1):
        scope = ChainMap({}, blobs) if tree.kind == "Instances" and tree.count > 1 else blobs
        for child in order(tree.children) if tree.kind == "Parallel" else tree.children:
            interpret(child, scope, order)


PLAIN = ["Serial", "Parallel", "Loop", "Instances"]
EVERYTHING = [*PLAIN, "Loop", "stop", "stop", "queue", "framed", "Every"]


@pytest.mark.parametrize("seed", range(10))
def test_steps_that_pass_never_meet_a_missing_blob(seed):
    rng = random.Random(seed)
    for _ in range(15):
        tree, outputs = sound_tree(rng, EVERYTHING)
        for a in (1, 2):
            assert set(run(tree.build(), outputs, a=a)) <= set(outputs), "\n".join(tree.write_source([]))


@pytest.mark.parametrize("seed", range(10))
def test_steps_that_pass_give_one_result_in_any_order_of_their_branches(seed):
    rng = random.Random(seed)
    for _ in range(15):
        tree, outputs = sound_tree(rng, PLAIN)
        result = run(tree.build(), [*outputs, "last"], **GIVEN)
        for order in (list, reversed):
            interpret(tree, blobs := dict(GIVEN), order)
            assert result == {name: blobs[name] for name in result}, "\n".join(tree.write_source([]))


def planted_faults():
    """Each fault's code, the step at whose line it must be found, and the tree around that."""
    at = op(["lost"], "z")
    yield "undefined-blob", at, at
    yield "undefined-blob", at, Tree("Parallel(", [op([], "lost"), at])
    yield "maybe-undefined", at, Tree("Serial(", [Tree("Loop(", [Tree("StopIf('a')"), op([], "lost")]), at])
    yield "read-write-race", at, Tree("Serial(", [op([], "lost"), Tree("Parallel(", [at, op([], "lost")])])
    at = op([], "z")
    yield "write-conflict", at, Tree("Parallel(", [op([], "z"), at])
    yield "write-conflict", at, Tree("Serial(", [op([], "z"), Tree("Instances(2,", [at])])
    at = Tree("unread.put('a')")
    yield "queue-misuse", at, at
    at = Tree("Loop(", [op([], "z")], count=None)
    yield "endless-loop", at, at


@pytest.mark.parametrize("seed", range(10))
def test_a_fault_planted_in_steps_is_found_at_its_line(seed):
    rng = random.Random(seed)
    for code, culprit, fault in planted_faults():
        tree, outputs = sound_tree(rng, [kind for kind in EVERYTHING if kind != "Every"])
        block = rng.choice(list(tree.blocks()))
        block.children.insert(rng.randint(0, len(block.children)), fault)
        found = [(f.code, f.file, f.line) for f in errors(job_of(tree.build(), outputs, **GIVEN))]
        assert (code, "tree.py", culprit.line) in found, "\n".join(tree.write_source([]))


GROUPS = ["init", "epoch", "download", "exit"]


def random_tasks(rng):
    """Rows of group, name, reads, writes and after."""
    rows = []
    for index in range(rng.randint(4, 8)):
        group = rng.choice(GROUPS)
        after = [row[1] for row in rows if row[0] == group and rng.random() < 0.4]
        rows.append((group, f"t{index}", rng.sample(BLOBS, rng.randrange(3)), rng.choice(BLOBS), after))
    return rows


def build_job(rows):
    lines = [
        f"job.{group}.add({name!r}, {op(reads, writes, int(name[1:])).text}, outputs=[{writes!r}], after={after})"
        for group, name, reads, writes, after in rows
    ]
    job = Job("random", max_epochs=2, params=GIVEN)
    exec(compile("\n".join(lines), "job.py", "exec"), {"job": job, "Op": steps.Op, "mixed": mixed})
    return job


def in_declared_order(rows):
    """The blobs if each task simply runs in turn; a KeyError if one is missing."""
    blobs = dict(GIVEN)
    for group in ["init", "epoch", "epoch", "download", "exit"]:
        for _, name, reads, writes, _ in (row for row in rows if row[0] == group):
            blobs[writes] = mixed(*(blobs[blob] for blob in reads), salt=int(name[1:]))
    return blobs


def has_unordered_writers(rows):
    ancestors, latest = {}, {}
    for group, name, reads, writes, after in rows:
        parents = {*after, *(latest[group, blob] for blob in reads if (group, blob) in latest)}
        ancestors[name] = parents.union(*(ancestors[parent] for parent in parents))
        latest[group, writes] = name
    pairs = itertools.combinations(rows, 2)
    return any(one[0] == two[0] and one[3] == two[3] and one[1] not in ancestors[two[1]] for one, two in pairs)


@pytest.mark.parametrize("seed", range(10))
def test_a_job_has_a_finding_exactly_when_it_would_go_wrong(seed):
    rng = random.Random(seed)
    for _ in range(100):
        rows = random_tasks(rng)
        found = {finding.code for finding in errors(build_job(rows))}
        assert ("write-conflict" in found) == has_unordered_writers(rows), rows
        if "undefined-blob" in found:
            with pytest.raises(KeyError):
                in_declared_order(rows)
        else:
            in_declared_order(rows)


@pytest.mark.parametrize("seed", range(15))
def test_a_job_that_passes_runs_as_declared_and_a_planted_fault_is_found_at_its_line(seed, tmp_path):
    rng = random.Random(seed)
    rows = next(rows for rows in iter(lambda: random_tasks(rng), None) if not errors(build_job(rows)))
    finished, expected = build_job(rows).run(workspace=tmp_path), in_declared_order(rows)
    assert all(finished[row[3]] == expected[row[3]] for row in rows)

    at, group = rng.randint(0, len(rows)), rng.choice(GROUPS)
    rows[at:at] = [(group, "t98", [], "z", []), (group, "t99", ["lost"], "z", [])]
    found = [(finding.code, finding.line) for finding in errors(build_job(rows))]
    assert found == [("undefined-blob", at + 2), ("write-conflict", at + 2)]
