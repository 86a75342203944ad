"""Comparing ndfuse with NumPy."""

import numpy as np

import ndfuse as nf

# For results that depend on the order of a sum or on the last bits of a function, relative to the largest element.
TOLERANCE = {
    "bfloat16": 2e-2,
    "float16": 2e-3,
    "float32": 2e-6,
    "float64": 1e-14,
    "complex64": 4e-6,
    "complex128": 2e-14,
}


def assert_same(got, want, *, exact=True):
    """Shape, dtype and values agree. If exact, so do NaNs and the signs of zeros. Sequences are compared by item."""
    if isinstance(want, tuple | list):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_same(*pair, exact=exact)
        return
    if not isinstance(want, np.ndarray | np.generic):
        assert got == want
        return
    assert isinstance(got, nf.Array), type(got)
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    tolerance = TOLERANCE.get(want.dtype.name)
    if tolerance is None:
        np.testing.assert_array_equal(got, want)
        return
    with np.errstate(all="ignore"):
        got, want = got.astype(np.complex128), want.astype(np.complex128)
        if not exact:
            scale = np.max(np.abs(want), where=np.isfinite(want), initial=0)
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)
            return
    for ours, theirs in ((got.real, want.real), (got.imag, want.imag)):
        np.testing.assert_array_equal(ours, theirs)
        np.testing.assert_array_equal(np.signbit(ours) & (ours == 0), np.signbit(theirs) & (theirs == 0))


def agree(program, *inputs, exact=True):
    """Run `program(xp, *arrays)` in both libraries, on copies of NumPy inputs. Nothing may use the fallback."""
    with np.errstate(all="ignore"):
        want = program(np, *(np.array(x) for x in inputs))
    with nf.profile() as profile:
        got = program(nf, *map(nf.asarray, inputs))
    assert_same(got, want, exact=exact)
    assert not profile.host_calls
