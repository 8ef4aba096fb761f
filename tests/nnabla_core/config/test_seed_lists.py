from typing import Optional

import numpy as np
import pytest

from nnabla_core import Config, UserError, load_config
from nnabla_core.config import Seeds


class Keys(Config):
    seeds: Optional[Seeds] = None


@pytest.mark.parametrize(
    "overrides",
    [
        ["seeds=7,1-3,7"],
        ["seeds=7, 1 - 3, 07"],
        ["seeds=[7, 1-3, 7]"],
        {"seeds": "7,1-3,7"},
        {"seeds": np.array([7, 1, 2, 3, 7])},
    ],
)
def test_seeds_keep_their_order_and_ranges_include_both_ends(overrides):
    assert load_config(Keys, None, overrides).seeds == (7, 1, 2, 3, 7)


def test_one_seed_is_a_list_too():
    assert load_config(Keys, None, ["seeds=4"]).seeds == Keys(seeds=4).seeds == (4,)


@pytest.mark.parametrize("text", ["5-1", "a", "1,,2", "-1", "1.5", "[]", "0-4000000000", "1e10"])
def test_other_text_is_refused_by_its_key(text):
    with pytest.raises(UserError, match="seeds"):
        load_config(Keys, None, [f"seeds={text}"])


def test_many_ranges_together_stay_within_the_limit():
    with pytest.raises(UserError, match="at most 1,000,000 seeds"):
        load_config(Keys, None, ["seeds=" + ",".join(["0-999999"] * 1000)])
