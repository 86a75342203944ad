"""Kernels beside pages that fault, and arrays of more than 2**31 elements.

To guard another kind of kernel, add a row to `CASES`. A stray access ends the process, and names the test that made it.
"""

import mmap
import subprocess
import sys

import numpy as np
import pytest
from guard_pages import guarded
from oracle import assert_same
from processors import running_as

import ndfuse as nf
from ndfuse._array.bridge import from_host

pytestmark = [pytest.mark.cpu_only, pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect and mmap")]


def strides(xp, x):
    return x[::-1] + x, x[::2] * x[::2], x[::-3] * x[::3], x[1::4].copy(), x[::-7].copy()


def transposes(xp, x):
    return x.T.copy(), x[::-1, ::-1] + x[0], x[:, ::2].T * x[0, 0], xp.concatenate([x, x[:, ::-1]], 1)


def tiles(xp, x):
    """Rows that are a power of two apart, so that each tile is copied first."""
    return x.T.copy(), x[..., ::-1, :70].T.copy(), xp.ascontiguousarray(x[..., 1:, 3:].T + x[..., :-1, :-3].T)


def stencils(xp, x):
    y = x + x
    y[1:-1, 2:-1] = y[:-2, 2:-1] + y[2:, 1:-2] + y[1:-1, 3:]
    return y, xp.concatenate([y[:, -1:], y, x[:, :2]], 1)


def pads(xp, x):
    zeros = xp.pad(x, 1)
    return zeros[2:, :-2] + zeros[:-2, 2:], xp.pad(x, 2, "wrap"), xp.pad(x, 2, "edge"), xp.roll(x, (1, -2), (0, 1))


def writes(xp, x):
    y = x + x
    y[1:, ::-2] = x[:-1, ::2]
    y[-1] += x[0]
    return y


def gathers(xp, x):
    rows, y = xp.asarray(np.arange(19) % 2 - 1), x + x
    y[rows[:2], -1] = x[0, :2]
    return x[rows], x[:, rows], x[rows, rows[::-1]], y


def reductions(xp, x):
    return x.sum(), x.sum(0), x[:, ::-1].max(1), x.argmax(1), x.cumsum(1), x - x.min(1, keepdims=True)


def windows(xp, x):
    return xp.lib.stride_tricks.sliding_window_view(x, 11).sum(1), xp.convolve(x, x[:5])


def products(xp, a, b):
    return a @ b + 1, a[::-1] @ b[:, ::-1], b.T @ a.T


def convolutions(xp, x, filters):
    """Products of windows, and both their transposes."""
    windows = xp.lib.stride_tricks.sliding_window_view(x, filters.shape[:2], (0, 1))
    maps = xp.tensordot(windows, filters, ((3, 4, 2), (0, 1, 2)))
    return maps, xp.tensordot(windows, maps, ((0, 1), (0, 1))), xp.tensordot(maps, filters, (2, 3))


IMAGES = [[(9, 11, inputs), (3, 2, inputs, outputs)] for inputs, outputs in ((3, 5), (17, 70), (50, 9))]
LINES = [[(n,)] for n in (15, 17, 31, 32, 33, 63, 64, 65, 127, 129, 257, 4096, 70_001)]
GRIDS = [[shape] for shape in ((11, 17), (12, 31), (16, 64), (33, 65), (130, 129))]
PAIRS = [[(m, k), (k, n)] for m, k, n in ((32, 16, 64), (37, 19, 65), (67, 301, 95), (241, 17, 257))]
NARROW_AND_WIDE = ("int8", "float32", "complex128")

# A program of a namespace and arrays; the shapes of its inputs in each run; the dtypes. Inputs are whole numbers from
# 0 to 3, so that sums in any order are exact.
CASES = [
    (strides, LINES, ("bool", "uint16", "float16", "int32", "float64", "complex64")),
    (transposes, GRIDS, NARROW_AND_WIDE),
    (tiles, [[(9, 256)], [(300, 256)], [(37, 2, 128)]], NARROW_AND_WIDE),
    (stencils, [[(40, 75)], [(130, 257)], [(1501, 11)]], ("uint8", "float32")),
    (pads, [*GRIDS, [(1501, 11)]], ("uint8", "float32")),
    (writes, GRIDS, NARROW_AND_WIDE),
    (gathers, GRIDS, ("int8", "float64")),
    (reductions, GRIDS, ("int8", "float32")),
    (windows, LINES, ("float32",)),
    (products, PAIRS, ("float32", "float64")),
    (convolutions, IMAGES, ("float32",)),
]


def run_guarded(program, runs, dtype, rng):
    for shapes in runs:
        inputs = [rng.integers(0, 4, shape).astype(dtype) for shape in shapes]
        want = program(np, *inputs)
        for at_end in (False, True):
            with guarded(at_end) as place:
                assert_same(program(nf, *map(place, inputs)), want)


@pytest.mark.parametrize(
    ("program", "runs", "dtype"),
    [pytest.param(f, runs, dtype, id=f"{f.__name__}-{dtype}") for f, runs, dtypes in CASES for dtype in dtypes],
)
def test_kernels_stay_inside_their_buffers(program, runs, dtype, rng):
    run_guarded(program, runs, dtype, rng)


@pytest.mark.parametrize(("name", "dtype"), [("AVX2", "int16"), ("NEON", "float32")])
def test_tails_without_masks_stay_inside_their_buffers(name, dtype, rng):
    with running_as(name):
        run_guarded(strides, LINES, dtype, rng)


@pytest.mark.parametrize("index", [70, -71, 2**31, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("at_end", [False, True])
def test_bad_index_raises_and_touches_nothing(index, at_end):
    @nf.compile
    def read_and_write(x, indices):
        x[indices] += 1
        return x[indices].sum()

    with guarded(at_end) as place:
        x = place(np.zeros(70))
        assert [read_and_write(x, place(np.arange(20))) for _ in range(2)] == [20, 40]
        with pytest.raises(IndexError):
            read_and_write(x, place(np.full(20, index)))
        assert x.sum() == 40


def test_more_than_2_to_the_31_elements():
    """Pages that are only read take no memory."""
    edge, size = 2**31, 2**31 + 2**16
    data = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
    data[[5, edge - 1, edge, edge + 77, size - 1]] = [1, 2, 3, 200, 4]
    x = from_host(data)
    table = x.reshape(-1, 2**16)
    assert (x.size, x[edge], x[-1], table[-1, 77]) == (size, 3, 4, 200)
    assert_same(x[edge - 9 : edge + 99] + 1, data[edge - 9 : edge + 99] + 1)
    assert_same(x[:: -(2**16)] + 1, data[:: -(2**16)] + 1)
    assert_same(x[nf.asarray([edge + 77, 5, -1, edge])], np.array([200, 1, 4, 3], np.uint8))
    assert_same(table[:, 77] * 1, data[77 :: 2**16])
    assert (int(x.sum()), int(x.argmax())) == (210, edge + 77)
    x[nf.asarray([edge + 1])] = 9
    assert_same(x[edge : edge + 3] * 1, np.array([3, 9, 0], np.uint8))


SCATTERED_PAGES = """
import ctypes, mmap
from ndfuse._backends.cpu.target import host_target, link, machine_code

code = machine_code("define double @half() { ret double 0.5 }", host_target())
link(code, "half")
# Fill the gaps in the address space, and then make gaps of one page, with gigabytes between them.
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_size_t
reserve = lambda size: libc.mmap(None, ctypes.c_size_t(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
region = reserve(1 << 38)
for size in (1 << 24, 1 << 20, 1 << 16, mmap.PAGESIZE):
    while reserve(size) > region:
        pass
for k in range(1, 64):
    libc.munmap(ctypes.c_void_p(region + (k << 32)), mmap.PAGESIZE)
library = link(code, "half")
assert ctypes.CFUNCTYPE(ctypes.c_double)(library["half"])() == 0.5
"""


@pytest.mark.skipif(sys.platform != "linux", reason="relies on where Linux maps memory")
def test_code_reaches_its_constants_between_huge_arrays():
    subprocess.run([sys.executable, "-c", SCATTERED_PAGES], check=True, timeout=120)
