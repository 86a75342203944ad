"""Windows without a screen, judged by the pixels that they record."""

import importlib
import signal
import sys
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import ndfuse as nf
from ndfuse.cli import _demo, _show, main
from ndfuse.viz import Window

matplotlib.use("agg")


@pytest.fixture
def window():
    with Window(240, 160, visible=False) as window:
        yield window


@pytest.fixture
def pixels(tmp_path):
    def saved(window):
        window.save(tmp_path / "frame.png")
        with Image.open(tmp_path / "frame.png") as frame:
            return np.asarray(frame)

    return saved


def test_a_colour_image_is_shown_pixel_for_pixel(window, pixels, rng):
    picture = rng.integers(0, 256, (160, 240, 3), dtype=np.uint8)
    for form in (picture, picture / 255, np.dstack([picture, np.full((160, 240), 255, np.uint8)])):
        window.image(nf.asarray(form))
        np.testing.assert_array_equal(pixels(window), picture)


@pytest.mark.parametrize(("cmap", "theirs"), [("default", "gray"), ("heat", "hot"), ("viridis", "viridis")])
def test_a_grey_image_is_stretched_coloured_and_enlarged(window, pixels, rng, cmap, theirs):
    values = rng.normal(size=(40, 60))
    levels = (values - values.min()) / np.ptp(values)
    middle = np.unravel_index(abs(values).argmin(), values.shape)
    values[middle], levels[middle] = np.nan, 0
    window.image(values, cmap=cmap)
    want = matplotlib.colormaps[theirs](levels, bytes=True)[..., :3]
    np.testing.assert_array_equal(pixels(window), want.repeat(4, 0).repeat(4, 1))


def test_a_large_image_is_averaged_and_a_clear_one_leaves_no_trace(window, pixels):
    window.image(np.indices((320, 480)).sum(axis=0) % 2, vmin=0, vmax=1)
    assert set(np.unique(pixels(window))) <= {127, 128}
    window.image(np.zeros((320, 480, 4), np.uint8))
    assert (pixels(window) == 255).all()


def test_limits_crop_an_image_and_marks_lie_on_its_pixels(window, pixels):
    picture = np.zeros((160, 240, 3), np.uint8)
    picture[:80, :120] = 200
    pane = window[0, 0]
    pane.image(picture)
    pane.scatter([180], [40], marker="square", color="red")
    frame = pixels(window)
    np.testing.assert_allclose(np.argwhere((frame == (255, 0, 0)).all(axis=2)).mean(axis=0), (40, 180), atol=1)
    window.set_axes_limits((-0.5, 119.5), (-0.5, 79.5))
    assert (pixels(window) == 200).all()


def arrays(rng, *shapes):
    return [rng.random(shape) for shape in shapes]


DRAWINGS = [
    ("image", [(8, 12)]),
    ("plot", [9]),
    ("plot", [9, 9, 9]),
    ("scatter", [(9, 2)]),
    ("scatter", [(9, 3)]),
    ("hist", [9]),
    ("surface", [(4, 5)]),
    ("surface", [5, 4, (4, 5)]),
    ("vector_field", [(9, 2), (9, 2)]),
    ("vector_field", [(3, 3)] * 6),
]


@pytest.mark.parametrize(("method", "shapes"), DRAWINGS)
def test_an_update_reuses_its_artists_and_looks_like_a_fresh_drawing(window, pixels, rng, method, shapes):
    first, second = arrays(rng, *shapes), arrays(rng, *shapes)
    getattr(window, method)(*first)
    before, artists = pixels(window), window.axes.get_children()
    getattr(window, method)(*second)
    fresh = Window(240, 160, visible=False)
    getattr(fresh, method)(*second)
    assert window.axes.get_children() == artists
    assert (pixels(window) != before).any()
    np.testing.assert_array_equal(pixels(window), pixels(fresh))


def test_with_fixed_limits_the_figure_is_drawn_once(window, pixels):
    draws = []
    window.figure.canvas.mpl_connect("draw_event", draws.append)
    window.set_axes_limits(y=nf.asarray([0.13, 9.3, 4]), exact=False)
    frames = [window.plot([1, top, 1], title="steady") or pixels(window) for top in (3, 8, 3)]
    assert len(draws) == 1 and window.axes.get_ylim() == (0, 10)
    assert (frames[0] == frames[2]).all() and (frames[0] != frames[1]).any()


def test_a_frame_drops_what_is_not_drawn_again_and_keeps_untouched_panes(pixels):
    window = Window(400, 160, grid=(1, 2), visible=False)
    window[0, 0].plot([1, 2])
    window[0, 0].plot([5, 9])
    window[1].hist([3, 1, 2], -1, 2)
    before = pixels(window)
    assert len(window[0].axes.lines) == 2 and window[0].axes.get_ylim()[1] > 9
    np.testing.assert_array_equal(window[1].axes.patches[0].get_data().edges, [-1, 0, 1, 2])
    window[0, 0].plot([2, 1])
    np.testing.assert_array_equal(pixels(window)[:, 200:], before[:, 200:])
    assert [line.get_ydata().tolist() for line in window[0].axes.lines] == [[2, 1]]
    assert window.frame_count == 2


def test_gaps_and_empty_data_are_drawn(window):
    window.plot([1, np.inf, np.nan, 3])
    assert window.axes.get_ylim() == pytest.approx((0.92, 3.08))
    window.scatter(np.zeros((0, 2)))
    window.vector_field(np.zeros((0, 3)), np.zeros((0, 3)))
    window.surface(np.full((3, 3), np.nan))
    assert window.frame_count == 4


def test_dollar_signs_stay_text(window):
    text = r"$5 \nonsense and $6"
    window.set_axes_titles(text, text)
    window.set_axes_label_format("$%.1f^^$")
    window.plot([1, 2], title=text)  # as mathematics, each would fail to parse
    assert window.axes.get_title() == window.axes.get_xlabel() == text
    assert window.axes.xaxis.get_major_formatter()(2) == r"\$2.0^^\$"


@pytest.mark.parametrize("name", ["all.gif", "last.png", "each{:02}.png"])
def test_frames_are_recorded_until_the_window_closes_itself(tmp_path, name):
    window = Window(30, 20, record=tmp_path / name, fps=20, frames=3)
    while not window.closed:
        window.image(np.full((2, 3, 3), 50 * window.frame_count, np.uint8))
        window.show()
    greys = []
    for path in sorted(tmp_path.iterdir()):
        with Image.open(path) as file:
            for index in range(file.n_frames):
                file.seek(index)
                assert file.size == (30, 20) and file.info.get("duration", 50) == 50
                greys.append(file.convert("L").getpixel((9, 9)))
    assert greys == ([100] if name == "last.png" else [0, 50, 100])


def test_frames_that_go_nowhere_get_one_warning():
    window = Window(60, 40)
    with pytest.warns(UserWarning, match="no screen") as caught:
        window.image(np.eye(2))
        window.image(np.eye(3))
    assert len(caught) == 1


def test_a_notebook_has_one_display_that_is_updated(monkeypatch):
    shown, updates = [], []
    display = SimpleNamespace(
        Image=bytes, display=lambda png, display_id: shown.append(png) or SimpleNamespace(update=updates.append)
    )
    shell = SimpleNamespace(kernel=None)
    ipython = SimpleNamespace(get_ipython=lambda: shell, display=display)
    monkeypatch.setattr("ndfuse.viz._outputs.sys", SimpleNamespace(modules={"IPython": ipython}))
    window = Window(60, 40)
    for size in (2, 3, 4):
        window.image(np.eye(size))
    assert len(shown) == 1 and len({*shown, *updates}) == 3
    assert all(png.startswith(b"\x89PNG") for png in shown + updates)


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "ndfuse.viz")
    with pytest.raises(ImportError, match=r"ndfuse\[viz\]"):
        importlib.import_module("ndfuse.viz")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda window: window.image(np.zeros((3, 4, 5))), "3 or 4"),
        (lambda window: window.image(np.zeros((0, 4))), "not empty"),
        (lambda window: window.image(np.eye(2) * 1j), "complex"),
        (lambda window: window.image(np.eye(2), cmap="plaid"), "plaid"),
        (lambda window: window.image(np.eye(2), vmin=1, vmax=1), "vmin"),
        (lambda window: window.plot([1, 2], [1, 2, 3]), "one length"),
        (lambda window: window.plot([1, 2], color="plaid"), "plaid"),
        (lambda window: window.scatter([1], marker="heart"), "heart"),
        (lambda window: window.hist([1, 2], 3, 3), "lower first"),
        (lambda window: window.surface([1, 2], [1, 2], np.eye(3)), "each column"),
        (lambda window: window.vector_field(np.eye(2), np.eye(3)), "one shape"),
        (lambda window: window.set_axes_label_format("%d %d"), "printf"),
        (lambda window: window[0, 1], "no pane"),
        (lambda window: window.grid(0, 1), "at least 1"),
        (lambda window: window.grid(2, 2) or window.plot([1]), "pick a pane"),
        (lambda window: window[0].plot([1]) or window[0].surface(np.eye(2)), "2-D and 3-D"),
        (lambda window: window.save("frame.mp4"), ".png or .gif"),
    ],
)
def test_a_mistake_is_named(window, mistake, message):
    with pytest.raises(nf.Error, match=f"viz.*{message}"):
        mistake(window)


def test_the_demo_plays_life_and_reports_its_rate(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(_demo, "SIDE", 58)
    assert main(["demo", "--show", "--frames", "4", "--record", str(tmp_path / "life.png")]) == 0
    board = _demo.first_generation()
    for _ in range(4):
        around = ndimage.convolve(board, _demo.NEIGHBOURS, mode="wrap")
        board = ((around == 3) | (around + board == 3)).astype(np.uint8)
    with Image.open(tmp_path / "life.png") as frame:
        np.testing.assert_array_equal(frame.convert("L"), board * 255)
    text = capsys.readouterr().out
    assert "No window can open" in text and "4 shown at" in text and f"{board.sum()} cells alive" in text


def test_ctrl_c_ends_the_demo_cleanly(monkeypatch, capsys):
    monkeypatch.setattr(_demo, "SIDE", 58)
    monkeypatch.setattr(_show, "step", lambda board: signal.raise_signal(signal.SIGINT) or board)
    handler = signal.getsignal(signal.SIGINT)
    assert main(["demo", "--show"]) == 0
    assert "  1 shown;" in capsys.readouterr().out
    assert signal.getsignal(signal.SIGINT) is handler
