import random

import numpy as np
import pytest
import torch

from airflow_pipeplugin.data.stacking import stack_arrays

LAYOUTS = [
    lambda array: array,
    np.asfortranarray,
    lambda array: np.stack([array, array], axis=-1)[..., 0],
    lambda array: np.flip(np.flip(array).copy()),
    lambda array: np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape),
    np.ma.array,
]


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", "f4", "c16"])
@pytest.mark.parametrize("shape", [(1,), (0,), (2, 0), (5,), (3, 4), (200, 300)])
def test_arrays_stack_as_in_numpy_however_they_lie_in_memory(shape, dtype):
    rng, values = random.Random(0), np.random.default_rng(0).integers(0, 9, (4, *shape)).astype(dtype)
    for _ in range(20):
        layouts = rng.sample(LAYOUTS, 2)
        batch = stack_arrays([rng.choice(layouts)(row) for row in values])
        np.testing.assert_array_equal(batch, values, strict=True)
        assert batch.flags.writeable
        assert batch.flags.aligned
        assert not np.shares_memory(batch, values)


@pytest.mark.parametrize(
    "others",
    [
        [np.ones((3, 2), "i4")],
        [np.ones(6, "i4")],
        [np.ones((1, 3), "i4"), np.ones((3, 3), "i4")],
        [np.ones((2, 3), "f4")],
        [np.ones((2, 3), "u4")],
        [np.ones((2, 3), object)],
        [np.ones((2, 3), "M8[s]")],
        [bytes(24)],
        [None],
    ],
)
def test_members_of_another_shape_or_type_are_not_stacked_though_their_bytes_may_fit(others):
    assert stack_arrays([np.ones((2, 3), "i4"), *others]) is None


@pytest.mark.parametrize("other", [torch.ones(1 << 15), [1.0] * (1 << 15), np.ones(1, "f4")])
def test_a_large_batch_takes_no_member_that_numpy_would_merely_convert(other):
    assert stack_arrays([np.ones(1 << 15, "f4"), other]) is None


@pytest.mark.filterwarnings("ignore:.*masked element")
def test_a_masked_number_does_not_pass_for_zero():
    np.testing.assert_array_equal(stack_arrays(list(np.ma.masked_invalid([np.nan, 1.0]))), [np.nan, 1.0])


def test_a_member_in_the_other_byte_order_keeps_its_value():
    assert stack_arrays([np.array([1], "<i4"), np.array([2], ">i4")]).tolist() == [[1], [2]]
