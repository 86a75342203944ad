"""Corners, matching and homographies, against OpenCV, scikit-image, SciPy and plain NumPy."""

import pickle

import cv2
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from scipy.spatial.distance import cdist
from skimage import data, feature, filters

import ndfuse as nf
from ndfuse import vision

PHOTO = data.camera()[100:260, 180:380]
NOISE = np.random.default_rng(0).integers(0, 256, PHOTO.shape, dtype=np.uint8)
pictures = pytest.mark.parametrize("picture", [PHOTO, NOISE], ids=["photo", "noise"])


def rows(*columns):
    return {tuple(row) for row in np.column_stack(columns).tolist()}


def square():
    picture = np.full(PHOTO.shape, 30, np.uint8)
    picture[40:100, 50:120] = 220
    return picture, {(50, 40), (119, 40), (50, 99), (119, 99)}


def assert_close(got, want, tolerance):
    assert got.shape == want.shape
    np.testing.assert_allclose(np.asarray(got), want, rtol=0, atol=tolerance * np.abs(want).max())


@pictures
@pytest.mark.parametrize("non_max", [True, False])
def test_fast_finds_opencvs_corners(picture, non_max):
    got, want = vision.fast(picture, 25, non_max=non_max), cv2.FastFeatureDetector_create(25, non_max).detect(picture)
    assert len(got) == len(want) > 100
    assert rows(got.points, got.score * non_max) == {(*point.pt, point.response) for point in want}


def test_fast_with_a_longer_arc_finds_skimages_corners():
    want = np.argwhere(feature.corner_fast(PHOTO, 12, 20.5 / 255))
    assert rows(vision.fast(PHOTO / 255, 20.5 / 255, 12, non_max=False).points) == rows(want[:, ::-1])


def test_fast_keeps_the_strongest_share_inside_the_edge():
    every, some = vision.fast(NOISE, edge=20), vision.fast(NOISE, feature_ratio=0.001, edge=20)
    assert (every.x.min(), every.y.max()) == (20, 139)
    assert some.score.tolist() == sorted(every.score.tolist(), reverse=True)[:32]


@pictures
def test_harris_gives_the_peaks_of_skimages_response(picture):
    response = feature.corner_harris(picture)
    assert_close(vision.harris_response(picture), response, 1e-12)
    want = feature.peak_local_max(response, threshold_abs=0, exclude_border=5, num_peaks=40)
    got = vision.harris(picture, 40)
    assert rows(got.points) == rows(want[:, ::-1])
    assert_close(got.score, response[tuple(want.T)], 1e-5)


def test_harris_over_a_block_is_opencvs_and_takes_a_batch():
    batch = np.stack([PHOTO, NOISE]).astype(np.float32)
    want = np.stack([cv2.cornerHarris(picture, 3, 3, 0.04) for picture in batch]) * 12**4 / 9**2
    assert_close(vision.harris_response(batch, k=0.04, block_size=3)[:, 2:-2, 2:-2], want[:, 2:-2, 2:-2], 1e-5)


@pictures
def test_susan_gives_the_peaks_of_its_formula(picture):
    windows = sliding_window_view(picture.astype(float), (5, 5))
    response = 10 - np.exp(-(((windows - windows[..., 2:3, 2:3]) / 32) ** 6)).sum(axis=(2, 3))
    got = vision.susan(picture)
    found = tuple(np.asarray(got.points, int).T[::-1] - 2)
    assert_close(got.score, response[found], 1e-5)
    rivals = ndimage.maximum_filter(response, footprint=[[1, 1, 1], [1, 0, 1], [1, 1, 1]], mode="constant").clip(0)
    assert (response[found] > rivals[found] - 1e-4).all()
    assert rows(np.argwhere(response > rivals + 1e-4)) <= rows(*found)


@pytest.mark.parametrize("detector", [vision.harris, vision.susan])
def test_a_square_has_four_corners_in_grey_and_in_colour(detector):
    picture, corners = square()
    assert rows(detector(picture).points) == rows(detector(np.dstack([picture] * 3)).points) == corners


@pytest.mark.parametrize(
    ("picture", "arguments", "options"),
    [
        (PHOTO, (1,), {}),
        (NOISE.astype(np.float32), ((1, 0), (2, 1)), {"mode": "constant", "cval": 3, "truncate": 2}),
        (data.astronaut()[:50, :60], (0.5, 1), {"channel_axis": -1}),
    ],
)
def test_difference_of_gaussians_is_skimages(picture, arguments, options):
    want = filters.difference_of_gaussians(picture, *arguments, **options)
    got = vision.difference_of_gaussians(picture, *arguments, **options)
    assert got.dtype == want.dtype
    assert_close(got, want, 1e4 * np.finfo(want.dtype).eps if want.dtype == np.float64 else 1e-5)


def test_hamming_match_is_opencvs(rng):
    query, train = rng.integers(0, 256, (2, 70, 32), dtype=np.uint8)
    want = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(query, train, 3)
    for got in (
        vision.hamming_match(query, train, 3),
        vision.hamming_match(query.view(np.int64).T, train.view(np.int64).T, 3, axis=0),
    ):
        assert got.indices.tolist() == [[match.trainIdx for match in row] for row in want]
        assert got.distances.tolist() == [[match.distance for match in row] for row in want]


@pytest.mark.parametrize(
    ("metric", "theirs", "dtype", "k"),
    [("ssd", "sqeuclidean", "uint8", 2), ("sad", "cityblock", "float32", 9), ("euclidean", "euclidean", "float64", 1)],
)
def test_nearest_neighbors_are_scipys(monkeypatch, rng, metric, theirs, dtype, k):
    monkeypatch.setattr("ndfuse.vision._matching._MOST_DISTANCES", 1500)  # so that the queries take two blocks
    query, train = (rng.integers(0, 4, (2, 50, 12)) * 80).astype(dtype)  # with many ties
    table = cdist(query, train, theirs)
    got = vision.nearest_neighbors(query, train, k, metric)
    np.testing.assert_array_equal(got.indices, np.argsort(table, kind="stable")[:, :k])
    assert_close(got.distances, np.sort(table)[:, :k], 1e-15)


@pytest.mark.parametrize("options", [{}, {"cross_check": False, "max_ratio": 0.8}, {"max_distance": 0.5}])
def test_match_descriptors_is_skimages(rng, options):
    first, second = rng.random((2, 70, 6))
    want = feature.match_descriptors(first, second, **options)
    assert 5 < len(want) < 70
    np.testing.assert_array_equal(vision.match_descriptors(first, second, **options), want)


def test_match_descriptors_takes_skimages_bools_and_bytes(rng):
    for (first, second), options in [
        (rng.random((2, 70, 40)) < 0.5, {"max_distance": 0.3}),
        (rng.integers(0, 256, (2, 70, 128), np.uint8), {}),
    ]:
        want = feature.match_descriptors(first, second, **options)
        assert 5 < len(want) < 70
        np.testing.assert_array_equal(vision.match_descriptors(first, second, **options), want)
    with pytest.raises(ValueError, match="share of the bits"):
        vision.match_descriptors(first > 9, second > 9, max_distance=30)


def by_definition(picture, template, measure):
    windows, template = sliding_window_view(picture.astype(float), template.shape), template.astype(float)
    means = windows.mean(axis=(2, 3), keepdims=True)
    if measure[0] == "z":
        windows, template = windows - means, template - template.mean()
    if measure[0] == "l":
        template = template * means / template.mean()
    if measure.endswith("ncc"):
        return (windows * template).sum((2, 3)) / np.sqrt((windows**2).sum((2, 3)) * (template**2).sum())
    return (np.abs(windows - template) ** (2 if measure.endswith("ssd") else 1)).sum((2, 3))


@pytest.mark.parametrize("measure", ["sad", "zsad", "lsad", "ssd", "zssd", "lssd", "ncc", "zncc"])
def test_match_template_follows_each_definition(measure):
    batch, template = np.stack([PHOTO, NOISE])[:, :50, :60], PHOTO[30:36, 20:27]
    got = vision.match_template(batch, template, measure)
    assert got.dtype == np.float32
    assert_close(got, np.stack([by_definition(picture, template, measure) for picture in batch]), 2e-6)


@pytest.mark.parametrize(("measure", "theirs"), [("ssd", cv2.TM_SQDIFF), ("zncc", cv2.TM_CCOEFF_NORMED)])
def test_match_template_in_colour_is_opencvs(measure, theirs):
    picture = data.astronaut()[60:180, 160:290]
    template = picture[30:62, 40:80]
    assert_close(vision.match_template(picture, template, measure), cv2.matchTemplate(picture, template, theirs), 1e-4)


def test_match_template_counts_bits_and_gives_flat_windows_no_correlation():
    want = np.bitwise_count(sliding_window_view(NOISE, (4, 5)) ^ NOISE[:4, :5]).sum((2, 3))
    np.testing.assert_array_equal(vision.match_template(NOISE, NOISE[:4, :5], "shd"), want)
    batch = np.stack([square()[0][:50, :60], np.zeros((50, 60), np.uint8)])
    scores = np.asarray(vision.match_template(batch, PHOTO[30:36, 20:27], "zncc"))
    assert scores[0, 38, 48] != 0 and not scores[0, :30].any() and not scores[1].any()


def test_template_matching_has_a_gradient(rng):
    picture, template = rng.random((6, 7)), rng.random((3, 3))
    got = nf.grad(lambda t: vision.match_template(picture, t, "ssd").sum())(nf.asarray(template))
    assert_close(got, 2 * (template - sliding_window_view(picture, (3, 3))).sum((0, 1)), 1e-12)


MATRIX = np.array([[0.9, 0.2, 30], [-0.15, 1.1, -12], [2e-4, -1e-4, 1]])


def mapped(points, matrix):
    return cv2.perspectiveTransform(points[:, None], np.asarray(matrix, float))[:, 0]


@pytest.mark.parametrize(
    ("method", "theirs", "wrong"), [("ransac", cv2.RANSAC, 130), ("lmeds", cv2.LMEDS, 70), ("ransac", cv2.RANSAC, 0)]
)
def test_find_homography_is_as_good_as_opencvs(rng, method, theirs, wrong):
    source = rng.uniform(0, 500, (200, 2))
    target = mapped(source, MATRIX) + rng.normal(0, 0.3, source.shape)
    target[:wrong] += rng.uniform(20, 200, (wrong, 2)) * rng.choice([-1, 1], (wrong, 2))
    got, (matrix, inliers) = vision.find_homography(source, target, method), cv2.findHomography(source, target, theirs)
    assert got.inlier_count == 200 - wrong
    np.testing.assert_array_equal(got.inliers, inliers[:, 0])
    assert np.abs(mapped(source, got.matrix) - mapped(source, matrix)).max() < 0.3
    assert vision.find_homography(source, target, method).matrix.tolist() == got.matrix.tolist()


@pytest.mark.parametrize("method", ["ransac", "lmeds"])
def test_four_pairs_give_their_homography(method):
    source = np.array([[0.0, 0], [400, 0], [400, 300], [0, 300]])
    got = vision.find_homography(source[:, None], mapped(source, MATRIX), method)
    assert got.inlier_count == 4
    np.testing.assert_allclose(got.matrix, MATRIX, rtol=1e-8)


def test_features_are_picked_like_an_array():
    features = vision.Features([1, 2, 3], [4, 5, 6], score=[9, 8, 7], size=5)
    assert features[features.score < 9].points.tolist() == [[2, 5], [3, 6]]
    assert (len(features[::2]), features[-1].size.tolist(), features.x.dtype) == (2, [5], np.float32)
    assert pickle.loads(pickle.dumps(features)).y.tolist() == [4, 5, 6]


LINE = np.arange(20.0).reshape(10, 2)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("fast", (np.zeros(9),), r"\(height, width\)"),
        ("orb", (np.zeros((40, 40, 2)),), r"not \(40, 40, 2\)"),
        ("sift", (np.zeros((0, 9)),), "empty"),
        ("susan", (np.zeros((9, 9), complex),), "must be real"),
        ("fast", (PHOTO, -1), "at least 0"),
        ("fast", (PHOTO, 20, 8), "from 9 to 16"),
        ("harris", (PHOTO, 0), "max_corners"),
        ("orb", (PHOTO, 20, 500, 1), "scale_factor must be finite and above 1"),
        ("gloh", (PHOTO, 2.5), "layers must be an integer"),
        ("difference_of_gaussians", (PHOTO, 2, 1), "low_sigma <= high_sigma"),
        ("difference_of_gaussians", (PHOTO, (1, 2, 3)), "one number or 2"),
        ("hamming_match", (LINE, LINE), "integer or bool"),
        ("nearest_neighbors", (LINE, LINE.T), "2 and 10"),
        ("nearest_neighbors", (LINE, LINE, 11), "only 10"),
        ("nearest_neighbors", (LINE, LINE, 1, "cosine"), "metric must be one of"),
        ("match_template", (LINE, PHOTO), "must fit"),
        ("match_template", (np.zeros((9, 9, 3)), np.zeros((2, 2, 4))), "channels"),
        ("match_template", (PHOTO, LINE, "mad"), "measure must be one of"),
        ("find_homography", (LINE[:3], LINE[:3]), "4 or more"),
        ("find_homography", (LINE, LINE), "one line"),
        ("find_homography", (LINE, LINE * np.nan), "finite"),
        ("Features", ([1, 2], [1]), "one length"),
    ],
)
def test_bad_input_names_the_call_and_the_cause(name, arguments, message):
    with pytest.raises(nf.Error, match=f"vision.{name}.*{message}"):
        getattr(vision, name)(*arguments)
