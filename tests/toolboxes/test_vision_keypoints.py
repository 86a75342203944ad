"""ORB, SIFT and GLOH, tested by use."""

import cv2
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from skimage import data

import ndfuse as nf
from ndfuse import vision
from ndfuse._runtime.executable import executable_for

PHOTO = cv2.cvtColor(data.astronaut(), cv2.COLOR_RGB2GRAY)[60:360, 100:400]
NOISE = cv2.resize(np.random.default_rng(0).integers(0, 256, (50, 50), dtype=np.uint8), PHOTO.shape)
DESCRIPTORS = {vision.orb: (32, np.uint8), vision.sift: (128, np.float32), vision.gloh: (272, np.float32)}


@pytest.fixture(autouse=True)
def bookkeeping_in_numpy():
    """Compiled, the many small operations on lists of keypoints would take most of the time."""
    with nf.config.override(eager_below=16_384):
        yield


@pytest.mark.parametrize(
    ("detector", "picture", "degrees", "scale"),
    [
        pytest.param(vision.orb, PHOTO, 35, 0.75, id="orb"),
        pytest.param(vision.orb, NOISE, 200, 1.2, id="orb-noise"),
        pytest.param(vision.sift, PHOTO, 35, 0.75, id="sift"),
        pytest.param(vision.gloh, PHOTO, 200, 1.2, id="gloh"),
    ],
)
def test_a_turned_and_scaled_copy_gives_its_homography(detector, picture, degrees, scale):
    side = len(picture)
    affine = cv2.getRotationMatrix2D((side / 2, side / 2), degrees, scale)
    (before, first), (after, second) = detector(picture), detector(cv2.warpAffine(picture, affine, picture.shape))
    assert (first.shape, first.dtype) == ((len(before), DESCRIPTORS[detector][0]), DESCRIPTORS[detector][1])
    pairs = vision.match_descriptors(first, second, max_ratio=0.8)
    before, after = before[pairs[:, 0]], after[pairs[:, 1]]
    matrix, inliers = vision.find_homography(before.points, after.points)
    corners = np.array([[[0.0, 0], [side, 0], [0, side], [side, side]]])
    misses = cv2.perspectiveTransform(corners, np.asarray(matrix)) - cv2.transform(corners, affine)
    assert np.linalg.norm(misses, axis=2).max() < 2
    assert inliers.mean() > 0.9 and len(inliers) > 50
    turned = np.degrees(np.asarray(before.orientation - after.orientation)) % 360
    assert np.median(turned) == pytest.approx(degrees, abs=2)
    assert np.median(np.asarray(after.size / before.size)) == pytest.approx(scale, rel=0.1)


@pytest.mark.parametrize("picture", [PHOTO, NOISE], ids=["photo", "noise"])
def test_sift_has_opencvs_keypoints_and_nearly_its_descriptors(picture):
    ours, descriptors = vision.sift(picture)
    theirs, their_descriptors = cv2.SIFT_create().detectAndCompute(picture, None)
    assert len(ours) == pytest.approx(len(theirs), rel=0.03)
    # OpenCV leaves in the quarter of a pixel by which doubling shifts the image.
    table = np.array([(point.pt[0] - 0.25, point.pt[1] - 0.25, point.size, point.angle) for point in theirs])
    apart = cdist(np.column_stack([ours.x, ours.y, ours.size]), table[:, :3])
    assert (apart.min(axis=1) < 0.05).mean() > 0.97
    turned = abs(np.exp(1j * np.asarray(ours.orientation))[:, None] - np.exp(1j * np.radians(table[:, 3])))
    cosines = (np.asarray(descriptors) * their_descriptors[(apart + turned).argmin(axis=1)]).sum(axis=1) / 512
    assert np.percentile(cosines, 15) > 0.97


@pytest.mark.parametrize("detector", DESCRIPTORS)
def test_the_strongest_come_first_and_another_count_compiles_nothing(detector):
    executable_for.cache_clear()  # with the counts of other tests, this one would be worth a plan for all counts
    with nf.config.override(eager_below=0):  # or work that NumPy did in the first call is compiled in the second
        nf.eval(detector(PHOTO, max_features=100)[1])
        with nf.profile() as profile:
            features, descriptors = detector(PHOTO, max_features=73)
            nf.eval(descriptors)
    assert len(features) == len(descriptors) == 73
    assert features.score.tolist() == sorted(features.score.tolist(), reverse=True)
    assert not profile.compiles and not profile.host_calls


@pytest.mark.parametrize("shape", [(1, 1), (4, 50), PHOTO.shape])
def test_flat_and_tiny_images_have_no_features(shape):
    flat = np.full(shape, 77, np.uint8)
    for detector in (vision.fast, vision.harris, vision.susan):
        assert detector(flat).points.shape == (0, 2)
    for detector, (length, dtype) in DESCRIPTORS.items():
        features, descriptors = detector(flat)
        assert (len(features), descriptors.shape, descriptors.dtype) == (0, (0, length), dtype)
        assert vision.match_descriptors(descriptors, descriptors).shape == (0, 2)
