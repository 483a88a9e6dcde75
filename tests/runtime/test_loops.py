"""The loops that are found in bytecode are those of the source."""

import random
from textwrap import indent

import pytest

from airflow_pipeplugin.runtime.context import loops, sites
from airflow_pipeplugin.runtime.context.control_flow import instructions

# BODY lies in the statement's loop, and BLOCK does not.
STATEMENTS = [
    "for n in a:\nBODY",
    "for n in [n for n in a]:\nBODY\nelse:\nBLOCK",
    "while a and b:\nBODY",
    "while True:\n    if b:\n        break\nBODY",
    "for n in a:\n    if b:\n        MARK_IN\n        break\nBODY",
    "if a:\nBLOCK\nelse:\nBLOCK",
    "with a:\nBLOCK",
    "try:\nBLOCK\nexcept E:\nBLOCK",
    "try:\n    return a()\nexcept E:\nBLOCK",
    "try:\nBLOCK\nfinally:\nBLOCK",
    "a = [b for n in a if n for b in n]",
    "a = any(n for n in a), tuple(n for n in a)",
]


def block(rng, depth, room):
    """Each mark names the number of loops around it."""
    text = rng.choice(STATEMENTS) if room else "pass"
    for _ in range(text.count("BODY")):
        text = text.replace("BODY", block(rng, depth + 1, room - 1), 1)
    for _ in range(text.count("BLOCK")):
        text = text.replace("BLOCK", block(rng, depth, room - 1), 1)
    return indent(f"{text.replace('MARK_IN', f'mark_{depth + 1}()')}\nmark_{depth}()", "    ")


def compiled(body):
    scope = {}
    exec(f"def task(a, b):\n{body}", scope)
    return scope["task"].__code__


@pytest.mark.filterwarnings("ignore::SyntaxWarning")  # for a return in a finally block
@pytest.mark.parametrize("seed", range(4))
def test_each_call_lies_in_the_loops_that_it_is_written_in(seed):
    rng, marks = random.Random(seed), 0
    for _ in range(50):
        code = compiled(body := block(rng, 0, 4))
        for at, op in instructions(code).items():
            if op.opname == "LOAD_GLOBAL" and op.argval.startswith("mark_"):
                marks += 1
                assert op.argval == f"mark_{len(loops.around(code, at))}", (op.line_number, body)
                assert not loops.in_comprehension(code, at)
    assert marks > 200


def test_a_comprehension_does_not_assign_to_the_variable_of_a_loop():
    code = compiled("    for n in a:\n        b = sum([n for n in b])\n    for b in a:\n        b += 1")
    assert [name for _, name in loops.for_variables(code)] == ["n", "n"]  # the statement's, and its own


def test_a_docstring_leaves_the_checksum_as_it_is():
    plain, documented, edited = (compiled(f"    {line}\n    return a(0.5)") for line in ("", "'Adds up.'", "a = b"))
    assert sites.checksum(plain) == sites.checksum(documented) != sites.checksum(edited)


def test_only_the_call_of_a_consumer_collects():
    code = compiled("    list(a())\n    functools.reduce(b, a)\n    sum(a).train()")
    calls = [at for at, op in instructions(code).items() if op.opname == "CALL"]
    assert [loops.collects(code, at) for at in calls] == [False, True, True, True, False]
