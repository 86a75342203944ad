"""Graph files: safetensors, with the constants as tensors and the rest as JSON in the metadata.

docs/graph-files.md defines the format. Every later release must open what this one writes.
"""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ndfuse._array.bridge import from_host, to_node
from ndfuse._core import dtypes
from ndfuse._core.dtypes import BOOL, HostArray
from ndfuse._core.errors import ExportError, FileFormatError
from ndfuse._core.files import replacing
from ndfuse._export import encoding, structure
from ndfuse._export.definition import Definition, type_text, value_of
from ndfuse._export.encoding import fields, typed
from ndfuse._ir.bind import constant, keeper
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Spec
from ndfuse._ir.primitives.random import WORD_MASK
from ndfuse._transforms.draws import GLOBAL_STREAM, Draws, Share

FORMAT = "ndfuse.graph"
VERSION = 1
MAX_HEADER_BYTES = 1 << 24
_ONNX_START = re.compile(rb"\x08[\x03-\x1f][\x12\x3a]")  # its version, and then its producer's name or its graph


def save(graph: Definition, path: Path) -> None:
    stored = {
        "name": graph.name,
        "input_names": graph.input_names,
        "arguments": structure.describe(graph.arguments),
        "results": structure.describe(graph.results, with_order=True),
        "function": encoding.encode(graph.function),
        **_encoded_draws(graph.draws),
    }
    text = json.dumps(stored, separators=(",", ":"))
    tensors = {_key(k): _tensor(value_of(node)) for k, node in enumerate(graph.constants)}
    metadata = {"format": FORMAT, "version": str(VERSION), "graph": text, "crc32": _checksum(text, tensors.values())}
    with replacing(path) as draft:
        save_file(tensors, draft, metadata)
        try:  # so that no file is written that cannot be read
            _check_header_size(draft)
            _parse(text)
        except ValueError as error:
            raise ExportError(str(error)) from None


def _encoded_draws(draws: Draws) -> dict[str, int]:
    if draws.on_host or any(share.stream_in_use not in GLOBAL_STREAM for share in draws.shares.values()):
        raise ExportError(
            "it draws random numbers from a generator that a file cannot hold. Draw with the functions of nf.random, "
            "from ndfuse's own stream, or pass the noise as an argument."
        )
    return {"random_words": sum(share.words for share in draws.shares.values())} if draws.shares else {}


def _decoded_draws(words: Any) -> Draws:
    if not 0 <= typed(words, int) <= WORD_MASK:
        raise ValueError("the number of random words must be from 0 to 2**64 - 1")
    return Draws({None: Share(GLOBAL_STREAM[0], words)})


def load(path: Path) -> Definition:
    try:
        _check_header_size(path)
        with safe_open(path, framework="np") as file:
            return _read(file)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, SafetensorError) as error:
        cause = error if isinstance(error, ValueError) else f"it is damaged or not a graph file ({error!r})"
        raise FileFormatError(f"Graph.load: {path}: {cause}") from error


def _key(position: int) -> str:
    return f"constant.{position}"


def _tensor(value: HostArray) -> HostArray:
    """safetensors has no complex128, so a complex number is stored as its two parts, along a last axis."""
    if not dtypes.is_complex(value.dtype):
        return value
    return value.reshape(-1).view(dtypes.real_dtype(value.dtype)).reshape(*value.shape, 2)


def _checksum(text: str, tensors: Iterable[HostArray]) -> str:
    total = zlib.crc32(text.encode())
    for tensor in tensors:
        total = zlib.crc32(tensor.reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def _check_header_size(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(8)
    size = int.from_bytes(start, "little")
    if not 0 < size <= path.stat().st_size - 8:
        if path.suffix.lower() == ".onnx" or _ONNX_START.match(start):
            raise ValueError("it is not one of our graph files. For an ONNX model, call nf.Graph.from_onnx(path)")
        raise ValueError("it is not a safetensors file, or it is cut short")
    if size > MAX_HEADER_BYTES:
        raise ValueError(f"its description takes {size} bytes, and the limit is {MAX_HEADER_BYTES}")


def _read(file: Any) -> Definition:
    metadata = file.metadata() or {}
    if metadata.get("format") != FORMAT:
        raise ValueError("it holds arrays but no graph; nf.io.load reads those")
    if metadata["version"] != str(VERSION):
        raise ValueError(
            f"it has format version {metadata['version'][:20]!r}, and this release reads only version {VERSION}; "
            "a newer release of ndfuse may read it"
        )
    tensors = [file.get_tensor(_key(k)) for k in range(len(file.keys()))]
    if _checksum(metadata["graph"], tensors) != metadata["crc32"]:
        raise ValueError("it is damaged: its checksum does not match its contents")
    graph = _parse(metadata["graph"])
    specs = graph.function.specs[len(graph.input_names) + len(graph.draws.arguments) : graph.function.arity]
    if len(specs) != len(tensors):
        raise ValueError(f"the graph has {len(specs)} constants, but the file has {len(tensors)} tensors")
    return graph._replace(kept=keeper(list(map(_constant, tensors, specs))))


def _parse(text: str) -> Definition:
    """The graph without its constants."""
    keys = "name", "input_names", "arguments", "results", "function"
    stored = typed(json.loads(text), dict)
    draws = _decoded_draws(stored.pop("random_words")) if "random_words" in stored else Draws()
    name, names, arguments, results, function = fields(stored, *keys)
    graph = Definition(
        typed(name, str),
        encoding.decode(function),
        keeper(()),
        structure.rebuild(arguments),
        structure.rebuild(results),
        tuple(typed(item, str) for item in typed(names, list)),
        draws,
    )
    if not all(item.isprintable() for item in (name, *names)) or not all(names) or len(set(names)) < len(names):
        raise ValueError("names must be printable, and those of the inputs distinct and not empty")
    if graph.arguments.type is not tuple or not graph.arguments.num_leaves == len(names) <= graph.function.arity:
        raise ValueError("the tree of arguments does not fit the inputs")
    drawn = [Spec(x.shape, x.dtype) for x in draws.arguments]
    if list(graph.function.specs[len(names) : graph.function.arity][: len(drawn)]) != drawn:
        raise ValueError("a graph that draws random numbers needs a key and a counter, both uint64, after its inputs")
    if graph.results.num_leaves != len(graph.function.outputs):
        raise ValueError("the tree of results does not fit the outputs")
    return graph


def _constant(tensor: HostArray, spec: Spec) -> Node:
    shape, dtype = spec
    expected = Spec((*shape, 2) if dtypes.is_complex(dtype) else shape, dtypes.real_dtype(dtype))
    if (tensor.shape, tensor.dtype) != expected:
        raise ValueError(f"a constant of type {type_text(spec)} is stored as {type_text(tensor)}")
    if dtype == BOOL and tensor.view(np.uint8).max(initial=0) > 1:
        raise ValueError("a boolean is neither 0 nor 1")
    value: Any = tensor.view(dtype).reshape(shape)
    return to_node(from_host(value)) if shape or dtypes.is_complex(dtype) else constant(value[()])
