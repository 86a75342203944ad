"""Any file gives a graph or a `FileFormatError`, and a graph that loads stays inside its buffers when it runs.

python fuzz/saved_graphs.py -max_total_time=60 -timeout=10

Files get a right checksum, so that only validation stands between them and the compiler. Kernels run beside pages
that fault, on extreme values.
"""

import json
import math
import sys
import tempfile
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import atheris
import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

import ndfuse as nf
from ndfuse._core import dtypes
from ndfuse._ir.primitive import PRIMITIVES, Elementwise, Spec

with atheris.instrument_imports(include=["ndfuse._export"]):
    from ndfuse._export import encoding, files
    from ndfuse._export.operations import SIGNATURES, result_specs

TESTS = Path(__file__).parents[1] / "tests"
sys.path.append(str(TESTS))
from guard_pages import guarded  # noqa: E402

SAMPLE = TESTS / "data" / "graph-v1.safetensors"
ODDITIES = (None, True, -1, 0, 1, 2, 3, 12, 2**31, 2**59, 2**70, 1.5, "", "add", "int8", "array", [], [0], [3], {})
NUMBERS = (0, 1, 2, 3, 0, 1, 2, 5, 17, 64, 2**40)
DTYPES = ("float32", "int64", "float64", "bool", "int32", *(dtype.name for dtype in dtypes.ALL))
ELEMENTS = (0, 1, -1, 2, 5, -9, 70, 2**31, 2**62, 2**63 - 1, -(2**63))
STRUCTURAL = [name for name in SIGNATURES if not isinstance(PRIMITIVES.get(name), Elementwise)]
WORDS = {
    "combiner": (None, "add", "maximum", "multiply", "fmin", "bitwise_or", "subtract", "less"),
    "dtype": DTYPES,
    "kind": ("fft", "ifft", "rfft", "irfft"),
    "mode": ("reduced", "complete", "r", "raw"),
    "norm": (None, "ortho"),
    "side": ("left", "right"),
    "triangle": ("L", "U"),
    **dict.fromkeys(("stable", "lower", "unit_diagonal", "full", "vectors", "reverse"), (False, True)),
}
RUNNABLE = 20_000  # elements


class Assembler:
    """Steps of real operations on operands that nearly fit, which edits to a file would seldom spell."""

    def __init__(self, choices: atheris.FuzzedDataProvider) -> None:
        self.number = choices.ConsumeIntInRange
        self.specs: list[Spec] = []

    def pick(self, options: Sequence[Any]) -> Any:
        return options[self.number(0, len(options) - 1)]

    def numbers(self) -> list[int]:
        return [self.pick(NUMBERS) for _ in range(self.number(0, 3))]

    def parameter(self, key: str, operands: list[Spec]) -> Any:
        if key in WORDS:
            return self.pick(WORDS[key])
        if key == "layout":
            shape = list(operands[-1].shape) if len(operands) > 1 else self.numbers()
            strides = [self.pick(NUMBERS) * self.pick((1, 1, -1)) for _ in shape]
            return {"shape": shape, "strides": strides, "offset": self.pick(NUMBERS)}
        return self.numbers() if key in ("axes", "lengths", "ranks", "shape") else self.pick(NUMBERS)

    def step(self) -> dict[str, Any] | None:
        name = self.pick(self.pick((STRUCTURAL, ["view", "update", "gather", "scatter"], list(SIGNATURES))))
        inputs = [self.number(0, len(self.specs) - 1) for _ in range(self.pick((1, 2, 1, 2, 3, 0)))]
        operands, signature = [self.specs[k] for k in inputs], SIGNATURES[name]
        parameters = {key: self.parameter(key, operands) for key in signature.parameters}
        with suppress(ValueError):
            params = encoding._decode_parameters(name, parameters, 0)
            if signature.holds(operands, params):
                results = result_specs(name, operands, params)
                self.specs += results
                return {"operation": name, "operands": inputs, "parameters": parameters, "results": types(results)}
        return None

    def description(self) -> dict[str, Any]:
        shapes, dtype = [tuple(self.numbers()) for _ in range(2)], np.dtype(self.pick(DTYPES))
        self.specs = [Spec(shape, each) for shape in shapes for each in (dtype, dtypes.INT64)]
        arguments = types(self.specs)
        steps = list(filter(None, [self.step() for _ in range(24)]))
        outputs = list(range(len(arguments), len(self.specs)))[-self.number(1, 3) :]
        return {
            "name": "f",
            "input_names": list("abcd"),
            "arguments": {"type": "tuple", "items": ["array"] * len(arguments)},
            "results": {"type": "list", "items": ["array"] * len(outputs)},
            "function": {"arguments": arguments, "steps": steps, "outputs": outputs, "checks": []},
        }


def types(specs: list[Spec]) -> list[Any]:
    return [[spec.dtype.name, list(spec.shape)] for spec in specs]


def places(value: Any) -> Iterator[tuple[Any, Any]]:
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def write(path: Path, choices: atheris.FuzzedDataProvider) -> None:
    """The sample with changed bytes, the sample with changed fields, or an assembled graph."""
    kind, tensors = choices.ConsumeIntInRange(0, 5), {}
    if kind == 0:
        content = bytearray(SAMPLE.read_bytes())
        while choices.remaining_bytes():
            content[choices.ConsumeIntInRange(0, len(content) - 1)] = choices.ConsumeIntInRange(0, 255)
        path.write_bytes(content)
        return
    if kind == 1:
        with safe_open(SAMPLE, framework="np") as file:
            description = json.loads(file.metadata()["graph"])
            tensors = {f"constant.{k}": file.get_tensor(f"constant.{k}") for k in range(len(file.keys()))}
        fields = list(places(description))
        for _ in range(choices.ConsumeIntInRange(1, 3)):
            container, key = choices.PickValueInList(fields)
            container[key] = choices.PickValueInList(list(ODDITIES))
    else:
        description = Assembler(choices).description()
    text = json.dumps(description)
    checksum = zlib.crc32(text.encode() + b"".join(x.tobytes() for x in tensors.values()))
    save_file(tensors, path, {"format": files.FORMAT, "version": "1", "graph": text, "crc32": f"{checksum:08x}"})


def is_runnable(graph: nf.Graph) -> bool:
    """Loading does not bound the cost of a call: a loop may never end, and an array may be huge."""
    values = [*graph.inputs, *(x for operation in graph.operations for x in operation.outputs)]
    is_small = all(math.prod(n or 1 for n in x.shape) <= RUNNABLE for x in values)
    return is_small and not any(operation.bodies for operation in graph.operations)


def check(path: Path, data: bytes) -> None:
    write(path, atheris.FuzzedDataProvider(data))
    try:
        graph = nf.Graph.load(path)
    except nf.io.FileFormatError as error:
        assert str(path) in str(error)
        return
    assert str(graph) and graph.to_dot()
    if graph.__name__ == "f" and is_runnable(graph):
        rng = np.random.default_rng(zlib.crc32(data))
        with guarded(at_end=rng.random() < 0.5) as place, suppress(nf.Error):
            results = graph(*(place(np.asarray(rng.choice(ELEMENTS, x.shape)).astype(x.dtype)) for x in graph.inputs))
            nf.eval(results)
            assert [np.asarray(x).shape for x in results] == [output.value.shape for output in graph.outputs]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, nf.config.override(eager_below=0, cache_dir=folder):
        # Short inputs would assemble nothing, and libFuzzer starts with short ones unless it is told otherwise.
        atheris.Setup([*sys.argv, "-len_control=0", "-max_len=400"], lambda data: check(Path(folder, "graph"), data))
        atheris.Fuzz()
