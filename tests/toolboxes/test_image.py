"""The image toolbox gives its oracles' answers, on photographs and on noise."""

from functools import partial

import cv2
import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage import color, data, exposure, feature, filters, measure, restoration, transform, util

import ndfuse as nf
from ndfuse import image

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # scikit-image's advice on colour images

RNG = np.random.default_rng(8)
GREY = data.camera()[100:141, 200:247]
RGB = data.astronaut()[100:133, 200:237]
NOISE = RNG.random((23, 30))
NOISE32 = NOISE.astype(np.float32)
SIGNED = RNG.integers(-999, 999, (14, 19), np.int16)
BLOBS = NOISE > 0.55
DISC = np.hypot(*np.indices((7, 7)) - 3) <= 3
LOPSIDED = np.array([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 0]], bool)
PERSPECTIVE = np.array([[1.1, 0.2, -3.03], [-0.1, 0.9, 2.017], [1e-3, 2e-3, 1]])
PSF = np.outer([1, 4, 6, 4, 1], [1, 3, 2]) / 96
FILTER_MODES = ["reflect", "constant", "nearest", "mirror", "wrap"]

ORACLES = {
    **{name: getattr(color, name) for name in ("gray2rgb", "rgb2hsv", "hsv2rgb")},
    **{name: getattr(exposure, name) for name in ("histogram", "equalize_hist")},
    **{name: getattr(transform, name) for name in ("resize", "rescale", "rotate", "warp", "integral_image")},
    **{name: getattr(util, name) for name in ("img_as_float", "img_as_float32", "img_as_ubyte")},
    **{name: getattr(ndimage, f"grey_{name}") for name in ("opening", "closing")},
    "canny": feature.canny,
    "dilate": ndimage.grey_dilation,
    "erode": ndimage.grey_erosion,
    "moments": measure.moments,
    "richardson_lucy": restoration.richardson_lucy,
    "threshold_otsu": filters.threshold_otsu,
    "translate": ndimage.shift,
}


def assert_close(got, want, tolerance=None):
    """Integers are equal, and floats differ by rounding, relative to the largest."""
    if isinstance(want, tuple):
        for pair in zip(got, want, strict=True):
            assert_close(*pair, tolerance)
        return
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    tolerance = tolerance or {"float32": 1e-5, "float64": 1e-11}.get(want.dtype.name, 0)
    np.testing.assert_allclose(got.astype(float), want, rtol=0, atol=tolerance * np.abs(want.astype(float)).max())


def agrees(name, *args, **options):
    oracle = ORACLES.get(name) or getattr(ndimage, name)
    assert_close(getattr(image, name)(*args, **options), oracle(*args, **options))


def case(name, *args, **options):
    return pytest.param(name, args, options, id=name)


@pytest.fixture
def uncompiled():
    """For sweeps over options, which would otherwise compile hundreds of kernels."""
    if nf.config.device.backend != "cpu":
        pytest.skip("only the CPU runs small arrays without compiling")
    with nf.config.override(eager_below=1 << 22):
        yield


@pytest.mark.parametrize(
    ("name", "args", "options"),
    [
        *(case("maximum_filter", GREY, (4, 5), mode=mode, cval=200, origin=(-1, 1)) for mode in FILTER_MODES),
        case("minimum_filter", GREY, (3, 40), mode=("wrap", "constant")),
        case("dilate", GREY, footprint=LOPSIDED),
        case("closing", BLOBS, 3),
        case("gaussian_filter", GREY, 0.7),
        case("gaussian_filter", NOISE32, 1),
        case("convolve", NOISE32, RNG.normal(size=(6, 6))),
        case("correlate", NOISE32, np.outer([1, 2, 1], [-1, 0, 1]), mode="mirror", origin=(1, 0)),
        case("uniform_filter", GREY, 15),
        case("median_filter", GREY, 3),
        case("median_filter", GREY, (6, 5)),
        case("median_filter", SIGNED, 8),
        case("median_filter", NOISE32[0], 51),
        case("resize", RGB, (20, 50), anti_aliasing=False),
        case("rotate", RGB, 33, resize=True),
        case("warp", NOISE32, PERSPECTIVE, order=3, mode="reflect"),
        case("warp", GREY, PERSPECTIVE, order=0),
        case("rgb2hsv", RGB),
        case("hsv2rgb", RGB),
        case("equalize_hist", GREY),
        case("threshold_otsu", NOISE),
        case("moments", GREY),
        case("integral_image", GREY),
        case("canny", GREY, 0.5),
        case("label", BLOBS),
    ],
)
def test_kernels_agree_with_the_oracle(name, args, options):
    agrees(name, *args, **options)


@pytest.mark.usefixtures("uncompiled")
class TestOptions:
    @pytest.mark.parametrize("mode", FILTER_MODES)
    @pytest.mark.parametrize("x", [GREY, RGB[:9, :8], NOISE32, SIGNED, NOISE[0], NOISE[:2, :3]], ids=np.shape)
    def test_filters(self, x, mode, rng):
        check = partial(agrees, mode=mode, cval=3)
        check("gaussian_filter", x, 1.3)
        check("uniform_filter", x, 4, origin=-1)
        check("convolve", x, rng.normal(size=(2,) * x.ndim))
        check("correlate", x, rng.normal(size=(3,) * x.ndim), origin=1)
        check("convolve1d", x, rng.random(4), 0)
        check("correlate1d", x, [1, 0, -1], output=np.float64)
        check("maximum_filter", x, 14)
        check("opening", x, 4)
        check("median_filter", x, 4)
        check("rank_filter", x, -2, 3)

    @pytest.mark.parametrize("x", [GREY, NOISE, BLOBS], ids=lambda x: x.dtype.name)
    @pytest.mark.parametrize("name", ["dilate", "erode", "closing", "minimum_filter", "median_filter"])
    def test_footprints(self, name, x, rng):
        for footprint in (DISC, LOPSIDED, rng.random((9, 10)) > 0.2):
            agrees(name, x, footprint=footprint)
        agrees(name, np.stack([x, x[::-1], x]), footprint=np.stack([LOPSIDED, ~LOPSIDED]))

    @pytest.mark.parametrize("size", [(1, 2), (2, 3), (5, 5), (3, 11), (6, 7), (7, 7)], ids=str)
    def test_every_rank_of_a_network(self, size):
        for rank in range(size[0] * size[1]):
            agrees("rank_filter", NOISE, rank, size)

    def test_other_filter_options(self):
        agrees("gaussian_filter", NOISE, (1.5, 0.8), (3, 1), truncate=3)
        agrees("gaussian_filter", RGB, 9, radius=(40, 2), axes=(1, 0))
        agrees("gaussian_filter", GREY, 2, output=np.float32)
        agrees("uniform_filter", NOISE, (90, 1))
        agrees("dilate", NOISE, structure=NOISE[:2, :3])
        agrees("erode", NOISE, footprint=LOPSIDED, structure=NOISE[:3, :4])
        agrees("sobel", RGB / 255, 0)
        assert_close(image.dilate(GREY, DISC), ndimage.grey_dilation(GREY, footprint=DISC))
        assert_close(image.convolve(NOISE, nf.asarray(PSF)), ndimage.convolve(NOISE, PSF))

    @pytest.mark.parametrize("mode", ["constant", "edge", "symmetric", "reflect", "wrap"])
    @pytest.mark.parametrize("order", [0, 1, 2, 3, 5])
    def test_resampling(self, order, mode):
        for x in (GREY, NOISE32):
            agrees("resize", x, (50, 17), order, mode)
            agrees("rotate", x, 33, order=order, mode=mode, center=(9, 4))
            agrees("warp", x, PERSPECTIVE, output_shape=(20, 40), order=order, mode=mode, cval=1)

    @pytest.mark.parametrize("mode", [*FILTER_MODES, "grid-constant", "grid-wrap"])
    @pytest.mark.parametrize("order", [0, 1, 3, 4])
    def test_coordinates_and_shifts(self, order, mode, rng):
        for x in (NOISE, GREY):
            agrees("map_coordinates", x, rng.uniform(-50, 70, (2, 40, 30)), order=order, mode=mode, cval=2)
            agrees("translate", x, (2.3137, -4), order=order, mode=mode, cval=2)

    def test_other_resampling_options(self, rng):
        similarity = transform.SimilarityTransform(rotation=0.2, scale=1.2)
        for source in (similarity, similarity.inverse, rng.uniform(-2, 30, (3, 9, 8, 3))):
            agrees("warp", RGB, source)
        agrees("warp", NOISE, lambda points, k: points * k + 0.3, {"k": 0.7})
        agrees("resize", BLOBS, (9, 70))
        agrees("resize", RGB, (10, 12, 3), preserve_range=True)
        agrees("rescale", RGB, 0.6)
        agrees("rescale", RGB, (0.6, 1.7), channel_axis=-1)
        assert_close(image.warp(NOISE, PERSPECTIVE, inverse=False), transform.warp(NOISE, np.linalg.inv(PERSPECTIVE)))
        assert_close(image.rotate(NOISE, 0.5, radians=True), transform.rotate(NOISE, np.degrees(0.5)))
        shear = np.array([[1, np.tan(0.2), 0], [np.tan(-0.1), 1, 0], [0, 0, 1]])
        assert_close(image.skew(NOISE, (0.2, -0.1), (30, 9)), transform.warp(NOISE, shear, output_shape=(30, 9)))
        assert_close(image.skew(NOISE, (0.2, -0.1), inverse=False), transform.warp(NOISE, np.linalg.inv(shear)))
        grown = np.pad(transform.rescale(NOISE, 2), ((0, 4), (0, 0)))[:, :20]
        assert_close(image.rescale(NOISE, 2, output_shape=(50, 20)), grown)
        assert_close(image.translate(GREY, (1, 2), output_shape=(42, 49)), np.pad(GREY, ((1, 0), (2, 0))))

    def test_named_interpolations(self):
        at = partial(image.map_coordinates, [0.0, 4.0, 6.0, 20.0], [[1.75]])
        share = (1 - np.cos(0.75 * np.pi)) / 2
        for order, want in {"lower": 4, "nearest": 6, "bilinear": 5.5, "cosine": 4 + 2 * share}.items():
            assert float(at(order=order)[0]) == pytest.approx(want)

    @pytest.mark.parametrize("x", [GREY, RGB, NOISE32, GREY / 255, SIGNED, np.full((3, 4), 0.3)], ids=np.shape)
    def test_histograms_sums_and_dtypes(self, x, rng):
        for name in ("histogram", "equalize_hist", "moments", "integral_image", "img_as_float", "img_as_ubyte"):
            agrees(name, x)
        agrees("img_as_float32", x)
        agrees("gray2rgb", x)
        agrees("equalize_hist", x, 64, rng.random(x.shape) > 0.5)
        agrees("histogram", x * 2, source_range="dtype", normalize=True)
        assert float(image.threshold_otsu(x)) == pytest.approx(filters.threshold_otsu(x))

    def test_given_histograms(self):
        agrees("histogram", RGB, channel_axis=-1)
        for counts in (np.bincount(GREY.ravel(), minlength=256), exposure.histogram(GREY)[0]):
            assert_close(image.equalize_hist(GREY, hist=counts), exposure.equalize_hist(GREY))
        assert image.threshold_otsu(hist=image.histogram(GREY)) == filters.threshold_otsu(GREY)

    def test_colour(self):
        assert_close(image.rgb2gray(RGB), RGB @ [0.2126, 0.7152, 0.0722])
        assert_close(image.rgb2gray(RGB.T, (1, 2, 3), channel_axis=0), (RGB @ [1.0, 2, 3]).T)
        assert_close(image.gray2rgb(NOISE, (1, 2, 3)), NOISE[..., None] * [1, 2, 3])
        # scikit-image's matrix is rounded to three decimals.
        assert_close(image.rgb2ycbcr(RGB), color.rgb2ycbcr(RGB), 1e-5)
        assert_close(image.ycbcr2rgb(color.rgb2ycbcr(RGB)), RGB / 255, 1e-5)
        for standard, luma in {709: 0.2126, 2020: 0.2627}.items():
            assert_close(image.rgb2ycbcr([1.0, 0, 0], standard)[::2], [16 + 219 * luma, 240])
            assert_close(image.ycbcr2rgb(image.rgb2ycbcr(RGB, standard), standard), RGB / 255)

    @pytest.mark.parametrize("ksize", [1, 3, 7])
    @pytest.mark.parametrize("x", [RGB, NOISE32], ids=np.shape)
    def test_sobel(self, x, ksize):
        across, down, second = (cv2.Sobel(x, cv2.CV_32F, *orders, ksize=ksize) for orders in ((1, 0), (0, 1), (2, 1)))
        assert_close(image.sobel(x, ksize=ksize), (across, down))
        assert_close(image.sobel(x, dx=2, dy=1, ksize=ksize), second)
        assert_close(image.sobel(x, ksize=ksize, magnitude="l2"), np.hypot(across, down))
        assert_close(image.sobel(x, ksize=ksize, magnitude="l1"), abs(across) + abs(down))

    def test_canny(self):
        coins = data.coins()[:120, :150]
        agrees("canny", coins, 2, 10, 40, mode="reflect")
        agrees("canny", NOISE, 1, 0.5, 0.9, use_quantiles=True)
        agrees("canny", coins, mask=np.indices(coins.shape).sum(0) > 60)
        radius = np.hypot(*np.indices((60, 60)) - 29.7)
        for options in ({"thresholds": "otsu"}, {"thresholds": "ratio", "magnitude": "l1", "ksize": 5}):
            edges = np.asarray(image.canny(0.01 * (radius < 20), 1.5, **options))
            assert abs(radius[edges] - 20).max() < 1
            assert ndimage.binary_fill_holes(edges)[30, 30]

    def test_kernel_points_and_labels(self):
        rows, columns = cv2.getGaussianKernel(5, 1.25), cv2.getGaussianKernel(9, 2.25)
        assert_close(image.gaussian_kernel((5, 9)), rows @ columns.T)
        outline = np.array([[[0, 0], [6, 0], [6, 4], [0, 4]]], float)
        want = cv2.perspectiveTransform(outline, PERSPECTIVE)[0]
        assert_close(image.transform_coordinates(image.corners((5, 7)), PERSPECTIVE), want)
        assert_close(
            image.label(BLOBS, None, np.uint8, connectivity=8), ndimage.label(BLOBS, np.ones((3, 3)), np.uint8)
        )
        assert image.label(np.stack([BLOBS] * 2), connectivity=4)[1] == 2 * ndimage.label(BLOBS)[1]

    @pytest.mark.parametrize("settings", [(2,), ((3, 2), (1, 2), (1, 2), (2, 3))], ids=str)
    def test_patches(self, settings, rng):
        x = rng.random((2, 3, 9, 4))
        patches = torch.nn.functional.unfold(torch.tensor(x), *settings)
        summed = torch.nn.functional.fold(patches, (9, 4), *settings).numpy()
        assert_close(image.unfold(x, *settings), patches.numpy())
        assert_close(image.fold(patches.numpy(), (9, 4), *settings), summed)
        rows = image.unfold(np.moveaxis(x, 1, -1), *settings, columns=False, channel_axis=-1)
        assert_close(rows, patches.numpy().mT)
        assert_close(image.fold(rows, (9, 4), *settings, columns=False, channel_axis=-1), np.moveaxis(summed, 1, -1))

    def test_deconvolution(self, rng):
        sharp = GREY / 255
        for psf in (PSF, rng.random((21, 22)) / 231):
            agrees("richardson_lucy", sharp, psf, 4, filter_epsilon=1e-3)
        blur, adjoint = (partial(f, weights=PSF, mode="wrap") for f in (ndimage.convolve, ndimage.correlate))
        estimate = blurred = blur(sharp)
        for _ in range(11):
            estimate = estimate + 1.5 * adjoint(blurred - blur(estimate))
        assert_close(image.landweber(blurred, PSF, 11, 1.5, mode="wrap"), estimate)
        solved = np.asarray(image.inverse_deconvolve(blurred, PSF, 0.02, mode="wrap"))
        assert_close(adjoint(blur(solved)) + 0.02 * solved, adjoint(blurred))
        bell = np.asarray(image.gaussian_kernel(5, 1))
        blurred = ndimage.convolve(sharp, bell)
        for restored in (image.landweber(blurred, bell, 500), image.inverse_deconvolve(blurred, bell, 1e-4)):
            assert abs(restored - sharp).mean() < 0.6 * abs(blurred - sharp).mean()

    @pytest.mark.parametrize("flux", ["exponential", "quadratic"])
    @pytest.mark.parametrize("equation", ["gradient", "curvature"])
    def test_diffusion_removes_noise_and_keeps_a_step(self, equation, flux, rng):
        step = np.indices((30, 40))[1] >= 20
        noisy = step + rng.normal(0, 0.05, step.shape)
        result = image.anisotropic_diffusion(noisy, flux=flux, equation=equation)
        assert abs(result - step).mean() < abs(noisy - step).mean() / 3
        assert (result[:, 20] - result[:, 19]).mean() > 0.75

    def test_confidence_connected_finds_one_of_two_like_regions(self, rng):
        truth = np.zeros((30, 40), bool)
        truth[5:20, 5:15] = True
        x = (100 * (truth | truth[:, ::-1]) + rng.integers(20, 30, truth.shape)).astype(np.uint8)
        assert_close(image.confidence_connected(x, [(9, 9)]), truth)
        assert_close(image.confidence_connected(x, (9, 9), fill_value=7), truth * np.uint8(7))

    @pytest.mark.parametrize(
        "function",
        [
            partial(image.median_filter, size=(3, 3)),
            partial(image.gaussian_filter, sigma=(1, 2)),
            partial(image.erode, footprint=LOPSIDED),
            partial(image.convolve, weights=PSF),
            partial(image.resize, output_shape=(9, 50), order=3, clip=False),
            partial(image.rotate, angle=20, clip=False),
            partial(image.translate, shift=(1.5, 2)),
            partial(image.sobel, magnitude="l2"),
            partial(image.bilateral, win_size=3, sigma_color=0.1, color=False),
            partial(image.mean_shift, sigma_spatial=1, sigma_color=0.1, color=False),
            partial(image.anisotropic_diffusion, iterations=2),
            partial(image.landweber, psf=PSF),
        ],
        ids=lambda function: function.func.__name__,
    )
    def test_batches_and_channels_are_each_one_image(self, function, rng):
        x = rng.random((2, 3, 11, 12))
        want = np.array([[np.asarray(function(plane)) for plane in picture] for picture in x])
        assert_close(function(x), want)
        assert_close(function(x, channel_axis=1), want)
        assert_close(function(np.moveaxis(x, 1, -1)), np.moveaxis(want, 1, -1))

    def test_batches_of_statistics_and_of_matrices(self):
        x = np.stack([NOISE, 3 * NOISE**2])
        for function in (image.moments, image.integral_image, image.equalize_hist, image.threshold_otsu):
            assert_close(function(x, axes=(1, 2)), np.stack([function(each) for each in x]))
        assert_close(image.canny(x, thresholds="otsu"), np.stack([image.canny(each, thresholds="otsu") for each in x]))
        assert_close(image.rotate(x, [10, 50]), np.stack(list(map(transform.rotate, x, [10, 50]))))
        matrices = np.stack([PERSPECTIVE, np.eye(3)])
        assert_close(image.warp(RGB, matrices), np.stack([transform.warp(RGB, each) for each in matrices]))

    def test_results_are_new_arrays_or_fill_the_output(self):
        x, output = nf.asarray(NOISE), nf.zeros(NOISE.shape, nf.float32)
        for result in (image.median_filter(x, 1), image.gaussian_filter(x, 0), image.resize(x, x.shape)):
            result[...] = 0
        assert image.maximum_filter(x, 3, output=output) is output
        assert_close(output, ndimage.maximum_filter(NOISE32, 3))


@pytest.mark.parametrize("x", [RGB, NOISE32], ids=np.shape)
def test_bilateral_is_opencvs(x):
    sigma = 40 if x.dtype == np.uint8 else 0.2
    got, want = np.asarray(image.bilateral(x, 7, sigma, 2)), cv2.bilateralFilter(x, 7, sigma, 2)
    assert_close(got.astype(np.float32), want.astype(np.float32), 1 / 200 if x.dtype == np.uint8 else 1e-5)
    assert np.isclose(got, want, atol=1e-5).mean() > 0.999  # only a tie may be rounded the other way


def test_mean_shift_follows_its_definition():
    x = NOISE[:9, :10]
    want, (rows, columns) = x.copy(), np.indices(x.shape)
    for start in np.ndindex(x.shape):
        row, column = start
        for _ in range(2):
            like = (abs(rows - row) <= 2) & (abs(columns - column) <= 2) & (abs(x - want[start]) <= 0.3)
            row, column = row + round((rows - row)[like].mean()), column + round((columns - column)[like].mean())
            want[start] = x[like].mean()
    assert_close(image.mean_shift(x, 1.5, 0.3, 2), want)


def test_gradients_reach_pixels_weights_and_geometry(rng):
    def loss(x, weights, angle):
        turned = image.rotate(image.median_filter(image.convolve(x, weights), (1, 3)), angle, clip=False)
        return image.sobel(image.resize(turned, (30, 35)), magnitude="l2").sum()

    point = NOISE, PSF[:2, :2], np.float64(20)
    slopes = nf.grad(loss, (0, 1, 2))(*map(nf.asarray, point))
    directions = [rng.normal(size=np.shape(x)) for x in point]
    with nf.config.override(eager_below=1 << 20):
        ahead, behind = (
            float(loss(*(x + h * d for x, d in zip(point, directions, strict=True)))) for h in (1e-7, -1e-7)
        )
    along = sum(float((slope * d).sum()) for slope, d in zip(slopes, directions, strict=True))
    assert along == pytest.approx((ahead - behind) / 2e-7, rel=1e-5)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_pipeline_compiles_maps_and_takes_new_parameters_without_new_code():
    def edges(x, sigma=0.5):
        return image.dilate(image.sobel(image.gaussian_filter(x, sigma), magnitude="l1") > 1)

    def oracle(x, sigma=0.5):
        slopes = (ndimage.sobel(ndimage.gaussian_filter(x, sigma), axis, mode="mirror") for axis in (0, 1))
        return ndimage.grey_dilation(sum(map(abs, slopes)) > 1, 3)

    frames, compiled = np.stack([NOISE, NOISE**4]), nf.compile(edges)
    for frame in frames:
        assert_close(compiled(nf.asarray(frame)), oracle(frame))
    assert compiled.traces == 1
    assert_close(nf.vmap(edges)(nf.asarray(frames)), np.stack(list(map(oracle, frames))))
    nf.eval(edges(NOISE))
    with nf.profile() as profile:
        assert_close(edges(NOISE, 0.6), oracle(NOISE, 0.6))
    assert profile.compiles == 0


@pytest.mark.cpu_only
def test_a_colour_conversion_is_one_kernel():
    x = nf.asarray(RGB)
    with nf.profile() as profile:
        nf.eval(image.rgb2hsv(x))
    assert profile.launches == 1


@pytest.mark.parametrize(
    ("name", "args", "options", "cause"),
    [
        ("rotate", (NOISE[0], 3), {}, "2 or more axes"),
        ("median_filter", (NOISE[:0], 3), {}, "empty"),
        ("gaussian_filter", (NOISE * 1j, 1), {}, "must be real"),
        ("gaussian_filter", (NOISE, -1), {}, "sigma"),
        ("gaussian_filter", (NOISE, (1, 2, 3)), {}, "3 axes does not fit"),
        ("gaussian_filter", ("photo.png", 1), {}, "imread"),
        ("gaussian_filter", (NOISE, None), {}, "sigma must be one real number"),
        ("rotate", (NOISE, None), {}, "angle must be one real number"),
        ("dilate", (NOISE, 3), {"mode": "constant", "cval": [1, 2]}, "cval must be one real number"),
        ("rgb2gray", (NOISE,), {}, "3 channels"),
        ("rgb2ycbcr", (RGB, 700), {}, "standard must be one of"),
        ("median_filter", (NOISE,), {}, "size or a footprint"),
        ("median_filter", (NOISE, 0), {}, "at least 1"),
        ("median_filter", (NOISE, 2.5), {}, "integer"),
        ("rank_filter", (NOISE, 9, 3), {}, "no rank 9"),
        ("maximum_filter", (NOISE, 3), {"origin": 2}, "origin"),
        ("maximum_filter", (NOISE, 3), {"mode": "edge"}, "mode must be one of"),
        ("median_filter", (NOISE, (2, 5)), {"axes": (1, 0)}, "ascending"),
        ("rescale", (NOISE, np.inf), {}, "finite and above 0"),
        ("erode", (NOISE, np.zeros((3, 3))), {}, "covers no pixel"),
        ("convolve", (NOISE, [1, 2]), {}, "1 axes does not fit"),
        ("sobel", (NOISE,), {"ksize": 4}, "odd"),
        ("canny", (RGB,), {}, "must be grey"),
        ("canny", (NOISE, 1, 0.5, 0.2), {}, "low <= high"),
        ("resize", (NOISE, (0, 4)), {}, "positive whole numbers"),
        ("resize", (BLOBS, (4, 4), 1), {}, "booleans"),
        ("warp", (NOISE, np.eye(2)), {}, "3×3 or 2×3"),
        ("map_coordinates", (NOISE, [[1.0]]), {}, "2 rows of coordinates"),
        ("unfold", (NOISE, 24), {}, "does not fit"),
        ("fold", (NOISE, (5, 5), 2), {}, "16 patches"),
        ("histogram", (NOISE * np.inf,), {}, "not finite"),
        ("img_as_ubyte", (NOISE * 2,), {}, "between -1 and 1"),
        ("label", (np.indices((30, 30)).sum(0) % 2, None, np.uint8), {}, "450 regions"),
        ("confidence_connected", (NOISE, [(23, 0)]), {}, "outside"),
        ("landweber", (NOISE[:3], PSF), {}, "larger than the image"),
    ],
)
def test_bad_input_is_refused_by_name(name, args, options, cause):
    with pytest.raises(nf.Error, match=f"image.{name}.*{cause}"):
        getattr(image, name)(*args, **options)


@pytest.mark.parametrize("footprint", [np.ones((3, 3), bool), np.ones((9, 9), bool), np.tri(11, dtype=bool)])
def test_nan_spreads_through_a_median_of_any_size(footprint):
    pixels = NOISE.copy()
    pixels[4, 7] = np.nan
    want = ndimage.generic_filter(pixels, lambda x: np.quantile(x, 0.5, method="higher"), footprint=footprint)
    np.testing.assert_array_equal(image.median_filter(pixels, footprint=footprint), want)


def test_a_map_that_could_be_matrices_or_coordinates_is_refused():
    with pytest.raises(ValueError, match="matrices or coordinates"):
        image.warp(NOISE, np.indices((3, 3)) + 0.5)
    both = image.warp(NOISE[None], np.stack([PERSPECTIVE, np.eye(3)]))
    np.testing.assert_allclose(both[0], transform.warp(NOISE, PERSPECTIVE), atol=1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda sigma: image.gaussian_filter(NOISE, sigma),
        lambda sigma: image.bilateral(NOISE, 3, 1, sigma),
        lambda sigma: image.resize(NOISE, (9, 9), anti_aliasing=True, anti_aliasing_sigma=sigma),
    ],
)
def test_a_sigma_that_sizes_a_window_refuses_a_derivative(function):
    with pytest.raises(nf.Error, match="stop_gradient"):
        nf.grad(lambda sigma: (function(sigma) ** 2).sum())(0.7)


@pytest.mark.parametrize(("name", "argument"), [("resize", (9, 11)), ("rotate", 25), ("warp", PERSPECTIVE)])
def test_a_long_third_axis_must_be_called_channels_or_a_batch(name, argument):
    x, ours, theirs = RNG.random((12, 14, 6)), getattr(image, name), getattr(transform, name)
    with pytest.raises(ValueError, match="channel_axis=-1"):
        ours(x, argument)
    np.testing.assert_allclose(ours(x, argument, channel_axis=-1), theirs(x, argument), atol=1e-12)
    np.testing.assert_allclose(ours(x, argument, channel_axis=None), [theirs(each, argument) for each in x], atol=1e-12)


@pytest.mark.parametrize("call", [partial(image.rescale, scale=(2, 2)), partial(image.skew, angles=(0.1, 0))])
def test_the_other_geometric_functions_refuse_it_too(call):
    with pytest.raises(ValueError, match="channel_axis=-1"):
        call(np.ones((12, 14, 6)))
