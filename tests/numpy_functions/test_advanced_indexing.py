"""Integer arrays and masks in keys, for reads and writes."""

import numpy as np
import pytest
from oracle import agree, assert_same

import ndfuse as nf
from ndfuse._ir.primitives.arithmetic import ADD, MAXIMUM
from ndfuse._numpy import scatter_at

VIEWS = [
    lambda x: x,
    lambda x: x.T,
    lambda x: x[::-1, 1:, ::2],
    lambda x: x[2],
    lambda x: x[:, :0],
    lambda x: x[1, 2, 3, ...],
]


def random_key(rng, shape):
    """Every kind of item, now and then out of range or of the wrong shape."""
    picks = [(), (3,), (3,), (2, 3), (2, 1), (1,), (0,)]
    items, axis = [], 0
    while rng.random() < (0.85 if axis < len(shape) else 0.25):
        length = shape[axis] if axis < len(shape) else 1
        reach = max(length + (rng.random() < 0.05), 1)
        kind = rng.choice(["array", "array", "list", "mask", "integer", "slice", "slice", "new", "rest", "flag"])
        taken = 1
        if kind in ("array", "list"):
            item = np.asarray(rng.integers(-reach, reach, picks[rng.integers(len(picks))]))
            item = item.tolist() if kind == "list" else item
        elif kind == "mask":
            taken = int(rng.integers(1, 4))
            item = np.asarray(rng.random(shape[axis : axis + taken]) < rng.choice([0.0, 0.3, 0.7]))
            taken = item.ndim
        elif kind == "integer":
            item = int(rng.integers(-reach, reach))
        elif kind == "slice":
            item = slice(rng.choice([None, 1, -2]), rng.choice([None, None, 3]), rng.choice([None, 2, -1]))
        elif kind == "rest":
            item, taken = Ellipsis, int(rng.integers(max(len(shape) - axis, 0) + 1))
        else:
            item, taken = None if kind == "new" else bool(rng.random() < 0.8), 0
        items.append(item)
        axis += taken
    return items[0] if len(items) == 1 else tuple(items)


def ours(key):
    if isinstance(key, tuple):
        return tuple(map(ours, key))
    return nf.asarray(key) if isinstance(key, np.ndarray) else key


def check_random_keys(rng, count):
    for _ in range(count):
        base, view = rng.integers(100, size=(4, 5, 6)), VIEWS[rng.integers(len(VIEWS))]
        x, key = nf.asarray(base), random_key(rng, view(base).shape)
        try:
            want = view(base)[key]
        except IndexError:
            with pytest.raises(IndexError):
                view(x)[ours(key)]
            with pytest.raises(IndexError):
                view(x)[ours(key)] = 0
            assert_same(x, base)
            continue
        got = view(x)[ours(key)]
        assert_same(got, want)
        assert (type(got) is nf.Array) == isinstance(want, np.ndarray), key
        shape = [1 if rng.random() < 0.3 else n for n in want.shape[rng.integers(want.ndim + 1) :]]
        value = rng.integers(100, 200, shape)
        view(base)[key] = value
        view(x)[ours(key)] = nf.asarray(value)
        assert_same(x, base)
        assert_same(got, want)


def test_random_keys_in_kernels(rng):
    check_random_keys(rng, 100)


@pytest.mark.parametrize("eager_below", [40, 16_384])
def test_random_keys_on_small_arrays(rng, eager_below):
    with nf.config.override(eager_below=eager_below):
        check_random_keys(rng, 100 if eager_below < 100 else 2000)


def test_last_write_wins_and_augmented_assignment_adds_once(rng, any_mode):
    def program(xp, x, index):
        counts = x.copy()
        counts[index] += 1
        x[index] = xp.arange(index.size)
        return x, counts

    agree(program, rng.integers(9, size=50), rng.integers(-50, 50, 1003))


def test_index_and_value_may_be_the_target(rng, any_mode):
    def program(xp, x):
        x[x] = x[::-1]
        return x

    agree(program, rng.permutation(301))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint64"])
def test_narrow_and_unsigned_indices(rng, dtype):
    agree(lambda xp, x, index: x[index], rng.random(300), rng.integers(128, size=70).astype(dtype))


def test_bad_index_names_itself_and_changes_nothing(any_mode):
    x = nf.zeros((3, 4))
    with pytest.raises(IndexError, match="index -5 is out of bounds for axis 1 with size 4") as caught:
        x[nf.asarray([0, 1]), nf.asarray([3, -5])] = 1
    assert isinstance(caught.value, nf.Error)
    with pytest.raises(ValueError, match="could not broadcast"):
        x[[0, 1]] = nf.ones(3)
    with pytest.raises(ValueError, match="could not broadcast"):
        x[x == 0] = nf.ones(5)
    with pytest.raises(TypeError, match="0-d or 1-d"):
        x[x == 0] = nf.ones((3, 4))
    assert_same(x, np.zeros((3, 4)))


@pytest.mark.parametrize(
    "key", [1.0, "a", [0.5], np.zeros(2), [slice(None)], ([0, 1], [0, 1, 2]), np.ones(4, bool), [2**70], (..., ...)]
)
def test_malformed_keys(key, any_mode):
    with pytest.raises(IndexError):
        nf.zeros((3, 4))[key]


def test_value_that_ignores_the_count_evaluates_nothing(rng):
    def program(xp, x):
        x[x < 0] = 0.5
        x[x[:, 0] > 1] = xp.arange(7.0)
        x[1:, x[0] > 0.6] = x[1:, :1]
        return x

    data = rng.standard_normal((33, 7))
    with nf.profile() as profile:
        got = program(nf, nf.asarray(data))
    assert profile.launches == 0
    assert_same(got, program(np, data))


def test_update_under_a_mask_is_a_count_and_one_kernel(rng):
    data, other = rng.standard_normal((2, 40, 50))
    x, y, mask = nf.asarray(data), nf.asarray(other), nf.asarray(data > 0)
    with nf.profile() as profile:
        x[mask] += nf.sqrt(x[mask]) * y[mask]
        nf.eval(x)
    assert profile.launches == 2
    data[data > 0] += np.sqrt(data[data > 0]) * other[data > 0]
    assert_same(x, data)


def test_update_under_equal_masks_looks_for_no_positions(rng):
    def program(xp, x):
        x[x > 0] = x[x > 0] ** 2 + x[x > 0]
        return x

    data = rng.standard_normal((40, 50))
    with nf.profile() as profile:
        assert_same(program(nf, nf.asarray(data)), program(np, data))
    assert "positions" not in str(profile)


@pytest.mark.parametrize("share", [0.01, 0.9])
def test_arrays_under_one_mask_share_one_search(any_mode, rng, share):
    data, host_mask = rng.random((3, 40_000, 2)), rng.random(40_000) < share
    x, mask = nf.asarray(data), nf.asarray(host_mask)
    with nf.profile() as profile:
        for k in range(3):
            assert_same(x[k, :, 0][mask], data[k, host_mask, 0])
            assert_same(x[k, mask], data[k, host_mask])
    rows = [line.split() for line in str(profile).splitlines() if "nonzero" in line or "positions" in line]
    assert [row[0] for row in rows] == ["1"]


def test_a_mask_whose_positions_are_known_still_updates_rightly(any_mode, rng):
    def program(xp, x, mask, other):
        sums = []
        for _ in range(3):
            sums.append(float(x[mask].max()))
            x[mask] = x[mask] * 2
            x[other] = x[mask] + 1
        return x, xp.asarray(sums)

    mask = rng.random(40_000) < 0.7
    agree(program, rng.random(40_000), mask, mask[::-1].copy())


@pytest.mark.parametrize("size", [20_000, 140_000])
def test_indices_that_have_changed_are_checked_again(any_mode, size):
    x, index = nf.arange(10.0), nf.zeros(size, dtype=nf.int8)
    assert x[index].sum() == 0
    index[5] = -1
    assert x[index].sum() == 9
    assert x[index[6:]].sum() == 0
    index[7] = 10
    with pytest.raises(IndexError, match="index 10 is out of bounds"):
        x[index]
    assert nf.arange(11.0)[index].sum() == 20
    with pytest.raises(IndexError, match="index 10 is out of bounds"):
        x[index] = 1


def test_a_reshaped_array_is_not_copied_to_be_read_under_a_mask(rng):
    data = rng.random((40, 50))
    flat, mask = nf.asarray(data).reshape(-1), nf.asarray(data.ravel() < 0.5)
    with nf.profile() as profile:
        assert_same(flat[mask], data[data < 0.5])
    assert "copy" not in str(profile)
    flat[mask] = flat[mask] * 2
    assert_same(flat, np.where(data < 0.5, data * 2, data).ravel())


@pytest.mark.cpu_only
def test_a_mask_that_numpy_has_written_is_searched_again(any_mode, rng):
    data, host = rng.random(30_000), rng.random(30_000) < 0.8
    x, mask = nf.asarray(data), nf.asarray(host)
    for exchange in (np.asarray, np.from_dlpack):
        theirs = exchange(mask)
        for _ in range(2):
            assert_same(x[mask], data[host])
            theirs[:] = host[:] = rng.random(30_000) < 0.8
        del theirs
        assert_same(x[mask], data[host])


def test_reads_under_other_masks_are_not_blended(rng):
    def program(xp, x, mask):
        x[mask] = x[mask[::-1]] * 2
        x[mask] = x[mask][::-1]
        before = x[mask]
        mask[...] = xp.roll(mask, 1)
        x[mask] = before + 1
        x[mask] = x[mask] - x[mask].max()
        return x, before

    agree(program, rng.random(200), rng.random(200) < 0.5)


def test_mandelbrot_with_masks(any_mode):
    def program(xp, c):
        z, alive, steps = xp.zeros_like(c), xp.ones(c.shape, dtype=bool), xp.zeros(c.shape, dtype=int)
        for _ in range(8):
            z[alive] = z[alive] ** 2 + c[alive]
            alive[alive] = abs(z[alive]) < 2
            steps[alive] += 1
        return steps

    agree(program, np.linspace(-2, 1, 150) + 1j * np.linspace(-1.2, 1.2, 160)[:, None])


def test_a_mask_that_has_changed_is_counted_again(any_mode, rng):
    def program(xp, x, mask):
        reads = [x[mask] + (2 * x)[mask]]
        mask[0] = ~mask[0]
        reads.append(x[mask])
        mask[100:200] = True
        return *reads, x[mask], x[mask[::-1]], x[:-9][mask[9:]]

    agree(program, rng.random(50_000), rng.random(50_000) < 0.5)


def test_a_mask_that_was_just_counted_is_counted_again_in_a_compiled_function(rng):
    total, x = nf.compile(lambda x, mask: x[mask].mean()), rng.random(50_000)
    for share in (0.5, 0.7):
        ours, mask = nf.asarray(x), nf.asarray(x < share)
        assert_same(ours[mask].mean(), x[x < share].mean(), exact=False)
        assert_same(total(ours, mask), x[x < share].mean(), exact=False)


def test_few_indices_into_a_large_array_need_no_kernel_and_no_copy():
    x = nf.asarray(np.zeros((1000, 1000)))
    with nf.config.override(eager_below=16_384), nf.profile() as profile:
        x[[1, 5], [2, 3]] = 7
        x[:5, nf.asarray([1, 2])] += 1
        x[nf.arange(1000) == 9] = 2
        assert_same(x[[1, 5, 9], [2, 3, 0]], np.array([8.0, 7.0, 2.0]))
    assert (profile.launches, profile.peak_bytes) == (0, 0)


@pytest.mark.parametrize(("combiner", "model"), [(ADD, np.add), (MAXIMUM, np.maximum)])
@pytest.mark.parametrize("key", [[0, 2, 0, 0], (slice(None), [[1], [1]]), slice(1, None), (1, 2)])
def test_scatter_at_accumulates(rng, any_mode, combiner, model, key):
    want = rng.integers(50, size=(3, 4))
    x, values = nf.asarray(want), rng.integers(99, size=want[::-1][key].shape)
    scatter_at(x[::-1], key, values, combiner)
    model.at(want[::-1], key, values)
    assert_same(x, want)
