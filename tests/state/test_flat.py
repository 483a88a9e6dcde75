import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_pipeplugin.state import flatten, unflatten
from tests.support.equality import exact


def test_flatten_descends_only_into_dicts_that_hold_something():
    state = {"a": {"b": 1, "c": {}}, ("d", 2): [{"e": 3}], 4: None}
    assert flatten(state) == {("a", "b"): 1, ("a", "c"): {}, (("d", 2),): [{"e": 3}], (4,): None}


@pytest.mark.parametrize("root", [None, 1, [1], {}])
def test_any_other_root_is_a_leaf(root):
    assert flatten(root) == {(): root}


KEYS = st.text(max_size=1) | st.integers(0, 2) | st.tuples(st.integers(0, 1))


@given(st.recursive(st.none() | st.lists(st.integers()), lambda inner: st.dictionaries(KEYS, inner), max_leaves=15))
def test_unflatten_inverts_flatten(state):
    assert exact(unflatten(flatten(state))) == exact(state)


def test_a_path_through_a_leaf_is_refused():
    with pytest.raises(ValueError, match=r"\('a',\) is a leaf"):
        unflatten({("a", "b"): 1, ("a",): 2})


def test_a_path_must_be_a_tuple():
    with pytest.raises(TypeError, match="tuple of keys"):
        unflatten({"ab": 1})
