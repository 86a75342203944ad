"""Keys written as text."""

import numpy as np
import pytest
from oracle import assert_same

import ndfuse as nf


@pytest.mark.parametrize(
    ("text", "arguments", "key"),
    [
        (":, 1", (), np.s_[:, 1]),
        (" -1 , 2 : -3 : +2 ,::-1,", (), np.s_[-1, 2:-3:2, ::-1]),
        ("..., null, None", (), np.s_[..., None, None]),
        ("{}, {}:{}, :{}", ([0, 2], 1, 5, -1), np.s_[[0, 2], 1:5, :-1]),
        ("", (), ()),
    ],
)
def test_text_spells_the_key(text, arguments, key):
    assert nf.index(text, *arguments) == key


def test_key_reads_and_writes():
    x = nf.arange(6).reshape(2, 3)
    x[nf.index(":, 1")] *= 2
    assert_same(x[nf.index("{}, 1:", nf.asarray([1, 0]))], np.array([[8, 5], [2, 2]]))


@pytest.mark.parametrize("text", ["1,,2", ",", "1.5", "1:2:3:4", "a", "1 2", "1+1", "..:", "[0]", "1_0", "\u0661"])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="is not an integer, a slice"):
        nf.index(text)


def test_limits():
    assert len(nf.index(":," * 500)) == 500
    with pytest.raises(ValueError, match="the limit is 1000"):
        nf.index("1" * 1001)
    with pytest.raises(ValueError, match="takes 2 arguments, but got 1"):
        nf.index("{}:{}", 1)
    with pytest.raises(TypeError, match="must be a string"):
        nf.index(1)
