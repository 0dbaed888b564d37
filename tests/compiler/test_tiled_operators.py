"""The tables of operator cases, forced into tiles along every axis."""

import pytest

from tests.support.harness import bind, check_against_reference, check_step, fill_like_a_network
from tests.support.large_cases import LARGE
from tests.support.operator_cases import CASES
from tests.support.tiling import forced_tiles, split_axes


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.parametrize("axis", [0, 1, 2, 3, None])
@pytest.mark.exhaustive(on="cpu")
@pytest.mark.exhaustive(on="emulated_gpu")
@pytest.mark.sampled(40)
def test_values_and_gradients(case, axis, context):
    request = "write" if axis in (0, 2) else "add"
    with forced_tiles(axis or 0, axis, count=3):
        executor = bind(case.symbol.__deepcopy__({}), case.values, context, "float64", grad_req=request)
        check_step(executor, case.values, case.expected, request)
