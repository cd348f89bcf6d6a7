"""Runs a test twice: with plans that stay loops, and with plans that are unrolled at once."""

from math import inf

import pytest

from rvtee.monitors import plan, product


@pytest.fixture(scope="module", params=[inf, 0], ids=["looped", "unrolled"])
def either_form_of_plan(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "USES_BEFORE_UNROLLING", request.param)
        product.product_of.cache_clear()
        yield
    product.product_of.cache_clear()
