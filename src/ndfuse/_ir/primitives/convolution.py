"""The convolution of neural networks, with both its transposes. To the compiler each is a product of windows.

Three arrays take part, all with their channels last and split into groups:

    images   (examples, *geometry.images, groups, inputs)
    filters  (*geometry.filters, inputs, groups, outputs)
    maps     (examples, *geometry.maps, groups, outputs)

The primitive takes two of them, in that order, and gives the third. So its transposes are itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import gcd, prod
from operator import mul, sub
from typing import NamedTuple

from ndfuse._core.devices import CPU
from ndfuse._core.dtypes import FLOAT32, compute_dtype
from ndfuse._core.layout import Layout, contiguous
from ndfuse._core.mode import current_mode
from ndfuse._core.shapes import Shape
from ndfuse._ir import nodes
from ndfuse._ir.bind import bind_several
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Composite
from ndfuse._ir.primitives.bitwise import BITWISE_AND
from ndfuse._ir.primitives.floating import ISFINITE
from ndfuse._ir.primitives.winograd import winograd_maps
from ndfuse._ir.rules import chain
from ndfuse._ir.rules.regions import sum_into_base

IMAGES, FILTERS, MAPS = range(3)

# The filters' cotangent has few results and many terms, so blocks of examples are summed apart, for the threads.
MAX_BLOCKS = 16
MAX_PARTIAL_SUMS = 1 << 18
# Winograd's form pays if its products outweigh the passes over the images and the filters, and those stay in cache.
MIN_TILED_CHANNELS, MIN_TILED_PLACES, MAX_TILED_ELEMENTS = 64, 144, 1 << 21


class Geometry(NamedTuple):
    """Along each axis, tap `k` of place `i` in a map meets place `i * stride + k * dilation - before` in an image.

    Places outside the image are zero.
    """

    images: Shape
    filters: Shape
    maps: Shape
    strides: Shape
    dilations: Shape
    before: Shape

    @property
    def reach(self) -> Shape:
        """The size of the region that the windows cover, padding included."""
        axes = zip(self.maps, self.strides, self.filters, self.dilations, strict=True)
        return tuple((n - 1) * stride + (taps - 1) * dilation + 1 for n, stride, taps, dilation in axes)


def convolution(first: Node, second: Node, result: int, geometry: Geometry) -> Node:
    return bind_several(CONVOLUTION, (first, second), result, geometry)[0]


def operand_roles(result: int) -> list[int]:
    return [role for role in (IMAGES, FILTERS, MAPS) if role != result]


def result_shape(first: Shape, second: Shape, result: int, geometry: Geometry) -> Shape:
    if result == IMAGES:
        return second[0], *geometry.images, first[-2], first[-3]
    if result == FILTERS:
        return *geometry.filters, first[-1], *second[-2:]
    return first[0], *geometry.maps, *second[-2:]


def _parts(first: Node, second: Node, result: int, geometry: Geometry) -> tuple[Node]:
    shape, wide = result_shape(first.shape, second.shape, result, geometry), compute_dtype(first.dtype)
    if not (first.size and second.size and prod(shape)):
        return (nodes.full(shape, 0, first.dtype),)
    is_tiled = result == MAPS and _suits_winograd(first, second, geometry)
    compute = _maps_by_tiles if is_tiled else (_images, _filters, _maps)[result]
    return (nodes.cast(compute(nodes.cast(first, wide), nodes.cast(second, wide), geometry), first.dtype),)


def _shifted(x: Node, size: Shape, shifts: Sequence[int]) -> Node:
    """Images of another size, with zeros around those given, which are moved along each axis and cut to fit."""
    kept, starts = contiguous(x.shape), [0] * len(x.shape)
    for axis, (n, shift) in enumerate(zip(size, shifts, strict=True), 1):
        kept, starts[axis] = kept.sliced(axis, slice(max(-shift, 0), max(n - shift, 0))), min(max(shift, 0), n)
    return nodes.embed(nodes.view(x, kept), (x.shape[0], *size, *x.shape[-2:]), starts)


def _window_layout(padded: Shape, geometry: Geometry) -> Layout:
    """The axes are (examples, *maps, *filters, groups, inputs)."""
    example, *rows, group, channel = contiguous(padded).strides
    steps = [
        row * n for factors in (geometry.strides, geometry.dilations) for row, n in zip(rows, factors, strict=True)
    ]
    return Layout((padded[0], *geometry.maps, *geometry.filters, *padded[-2:]), (example, *steps, group, channel))


def _windows(images: Node, geometry: Geometry) -> Node:
    padded = _shifted(images, geometry.reach, geometry.before)
    return nodes.view(padded, _window_layout(padded.shape, geometry))


def _groups_first(x: Node) -> Node:
    return nodes.move_axis(x, len(x.shape) - 2, 0)


def _groups_back(x: Node) -> Node:
    return nodes.move_axis(x, 0, len(x.shape) - 2)


def _is_thin(groups: int, inputs: int, outputs: int) -> bool:
    """Whether matrices would be vectors. Plain sums then run along the groups or the inputs."""
    return outputs == 1 or inputs == 1 < groups


def _spread(x: Node, geometry: Geometry, role: int) -> Node:
    """Filters or maps, to broadcast over (examples, *maps, *filters, groups, inputs, outputs)."""
    rank = len(geometry.maps)
    if role == FILTERS:
        return nodes.move_axis(x, rank, rank + 1)
    return nodes.reshape(x, (*x.shape[:-2], *(1,) * rank, x.shape[-2], 1, x.shape[-1]))


def _maps(images: Node, filters: Node, geometry: Geometry) -> Node:
    rank, (inputs, groups, outputs) = len(geometry.maps), filters.shape[-3:]
    windows, places = _windows(images, geometry), (images.shape[0], *geometry.maps)
    if _is_thin(groups, inputs, outputs):
        terms = nodes.reshape(windows, (*windows.shape, 1)) * _spread(filters, geometry, FILTERS)
        return nodes.sum(terms, [*range(1 + rank, 1 + 2 * rank), 2 + 2 * rank])
    depth = prod(geometry.filters) * inputs
    left = nodes.reshape(_groups_first(windows), (groups, prod(places), depth))
    right = nodes.reshape(_groups_first(filters), (groups, depth, outputs))
    return _groups_back(nodes.reshape(nodes.matmul(left, right), (groups, *places, outputs)))


def _suits_winograd(images: Node, filters: Node, geometry: Geometry) -> bool:
    (inputs, groups, outputs), places = filters.shape[-3:], images.shape[0] * prod(geometry.maps)
    is_plain = (geometry.filters, geometry.strides, geometry.dilations, groups) == ((3, 3), (1, 1), (1, 1), 1)
    if not is_plain or compute_dtype(images.dtype) != FLOAT32 or current_mode().device is not CPU:
        return False
    is_large = min(inputs, outputs) >= MIN_TILED_CHANNELS and places >= MIN_TILED_PLACES and min(geometry.maps) > 5
    return is_large and places * (inputs + outputs) <= MAX_TILED_ELEMENTS


def _maps_by_tiles(images: Node, filters: Node, geometry: Geometry) -> Node:
    """Winograd's differences would turn an infinity into NaN, so then the plain product gives the result.

    The CPU computes that product only if it is chosen.
    """
    padded = _shifted(images, tuple(n + n % 2 + 2 for n in geometry.maps), geometry.before)
    tiled = winograd_maps(*(nodes.reshape(x, (*x.shape[:-2], x.shape[-1])) for x in (padded, filters)))
    is_finite = nodes.reduce(nodes.apply(ISFINITE, tiled), BITWISE_AND, range(4))
    cut = _shifted(nodes.reshape(tiled, (*tiled.shape[:-1], 1, tiled.shape[-1])), geometry.maps, (0, 0))
    return nodes.where(is_finite, cut, _maps(padded, filters, geometry._replace(before=(0, 0))))


def _filters(images: Node, maps: Node, geometry: Geometry) -> Node:
    rank, (groups, inputs), outputs = len(geometry.maps), images.shape[-2:], maps.shape[-1]
    windows, examples = _windows(images, geometry), images.shape[0]
    if _is_thin(groups, inputs, outputs):
        terms = nodes.reshape(windows, (*windows.shape, 1)) * _spread(maps, geometry, MAPS)
        return nodes.move_axis(nodes.sum(terms, range(1 + rank)), rank + 1, rank)
    rows = prod(geometry.filters) * inputs
    most = min(MAX_BLOCKS, MAX_PARTIAL_SUMS // (groups * rows * outputs))
    blocks = next((n for n in range(most, 1, -1) if examples % n == 0), 1)
    depth = examples // blocks * prod(geometry.maps)
    left = nodes.matrix_transpose(nodes.reshape(_groups_first(windows), (groups, blocks, depth, rows)))
    total = nodes.matmul(left, nodes.reshape(_groups_first(maps), (groups, blocks, depth, outputs)))
    total = nodes.sum(total, [1]) if blocks > 1 else total
    return _groups_back(nodes.reshape(total, (groups, *geometry.filters, inputs, outputs)))


class _Phase(NamedTuple):
    """Along one axis, the taps that reach every so-manyth place of an image, turned round to be a convolution."""

    taps: slice
    length: int
    dilation: int
    before: int


def _phases(taps: int, stride: int, dilation: int, before: int) -> list[_Phase]:
    common, found = gcd(stride, dilation), []
    for remainder in range(stride):
        reaching = [k for k in range(taps) if (k * dilation - before - remainder) % stride == 0]
        last = reaching[-1] if reaching else 0
        margin = (last * dilation - before - remainder) // stride
        found.append(_Phase(slice(last, None, -stride // common), len(reaching), dilation // common, margin))
    return found


def _images(filters: Node, maps: Node, geometry: Geometry) -> Node:
    """The places of an image that have the same remainders by the strides come from one convolution of the maps."""
    if prod(geometry.strides) > nodes.MAX_FUSED_PARTS:
        return _images_from_windows(filters, maps, geometry)
    rank, (inputs, groups, _) = len(geometry.maps), filters.shape[-3:]
    axes = list(map(_phases, geometry.filters, geometry.strides, geometry.dilations, geometry.before))
    size = tuple(-(-n // stride) for n, stride in zip(geometry.images, geometry.strides, strict=True))
    margins = [max(phase.before for phase in phases) for phases in axes]
    reaches = [max((phase.length - 1) * phase.dilation - phase.before for phase in phases) for phases in axes]
    padded = _shifted(maps, tuple(max(sum(parts), 1) for parts in zip(size, margins, reaches, strict=True)), margins)
    parts, part_shape = [], (maps.shape[0], *size, groups, inputs)
    for phases in product(*axes):
        turned = contiguous(filters.shape).permuted([*range(rank), rank + 2, rank + 1, rank])
        for axis, phase in enumerate(phases):
            turned = turned.sliced(axis, phase.taps)
        _, counts, dilations, before = zip(*phases, strict=True)
        backwards = Geometry(padded.shape[1:-2], counts, size, (1,) * rank, dilations, (*map(sub, before, margins),))
        part = (
            _maps(padded, nodes.view(filters, turned), backwards)
            if all(counts)
            else nodes.full(part_shape, 0, maps.dtype)
        )
        parts.append(nodes.reshape(part, (1, *part_shape)))
    stacked = nodes.reshape(nodes.concat(parts, 0), (*geometry.strides, *part_shape))
    woven = nodes.permute(
        stacked, [rank, *(a for k in range(rank) for a in (rank + 1 + k, k)), 2 * rank + 1, 2 * rank + 2]
    )
    whole = nodes.reshape(woven, (maps.shape[0], *map(mul, size, geometry.strides), groups, inputs))
    return _shifted(whole, geometry.images, [0] * rank)


def _images_from_windows(filters: Node, maps: Node, geometry: Geometry) -> Node:
    """Each place of a map gives a window, and the windows add up where they overlap."""
    inputs, groups, outputs = filters.shape[-3:]
    padded = (maps.shape[0], *geometry.reach, groups, inputs)
    layout = _window_layout(padded, geometry)
    if _is_thin(groups, inputs, outputs):
        windows = nodes.sum(_spread(maps, geometry, MAPS) * _spread(filters, geometry, FILTERS), [len(layout.shape)])
    else:
        left = nodes.reshape(_groups_first(maps), (groups, prod(maps.shape[:-2]), outputs))
        right = nodes.reshape(_groups_first(filters), (groups, prod(geometry.filters) * inputs, outputs))
        terms = nodes.matmul(left, nodes.matrix_transpose(right))
        windows = _groups_back(nodes.reshape(terms, (groups, *layout.shape[:-2], inputs)))
    return _shifted(sum_into_base(windows, layout, padded), geometry.images, [-pad for pad in geometry.before])


def _jvp(
    out: tuple[Node], inputs: Sequence[Node], tangents: Sequence[Node | None], result: int, geometry: Geometry
) -> tuple[Node | None]:
    (a, b), (of_a, of_b) = inputs, tangents
    parts = of_a and convolution(of_a, b, result, geometry), of_b and convolution(a, of_b, result, geometry)
    return (chain.total(*parts),)


def _transpose(cotangent: tuple[Node], inputs: Sequence[Node], k: int, result: int, geometry: Geometry) -> Node:
    roles = operand_roles(result)
    known = {result: cotangent[0], roles[1 - k]: inputs[1 - k]}
    first, second = (known[role] for role in operand_roles(roles[k]))
    return convolution(first, second, roles[k], geometry)


def _batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, result: int, geometry: Geometry) -> tuple[Node]:
    """A batch that shares its filters is more examples. Any other is more groups."""
    shares = result != FILTERS and not batched[operand_roles(result).index(FILTERS)]

    def axis_in(shape: Shape) -> int:
        return 0 if shares else len(shape) - 2

    def merged(x: Node) -> Node:
        shape, axis = x.shape[1:], axis_in(x.shape[1:])
        return nodes.reshape(nodes.move_axis(x, 0, axis), (*shape[:axis], size * shape[axis], *shape[axis + 1 :]))

    operands = inputs if shares else nodes.stacked(inputs, batched, size)
    first, second = (merged(x) if flag or not shares else x for x, flag in zip(operands, batched, strict=True))
    found = convolution(first, second, result, geometry)
    shape, axis = found.shape, axis_in(found.shape)
    return (
        nodes.move_axis(nodes.reshape(found, (*shape[:axis], size, shape[axis] // size, *shape[axis + 1 :])), axis, 0),
    )


# The parameters are the role of the result, and the geometry.
CONVOLUTION: Composite = Composite("convolution", _parts, jvp=_jvp, transpose=_transpose, batch=_batch)
