import re

import numpy as np
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays

from pvlib_sam3.examples import outline


@settings(derandomize=True, max_examples=60, deadline=None)
@given(arrays(bool, (7, 9)))
def test_an_outline_filled_by_the_even_odd_rule_is_the_mask(mask):
    crossed = np.zeros_like(mask)
    for x, y, steps in re.findall(r"M(\d+) (\d+)([^z]*)z", outline(mask)):
        x, y, first_y = int(x), int(y), int(y)
        for axis, length in re.findall(r"([hv])(-?\d+)", steps):
            to = y + int(length) * (axis == "v")
            crossed[min(y, to) : max(y, to), x:] ^= True
            x, y = x + int(length) * (axis == "h"), to
        crossed[min(y, first_y) : max(y, first_y), x:] ^= True
    assert np.array_equal(crossed, mask)
