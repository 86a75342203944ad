"""The tensors of an ONNX file, whose elements may lie in other files of its folder."""

from __future__ import annotations

from math import prod
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ndfuse._core import dtypes
from ndfuse._core.dtypes import DType, HostArray

DTYPES: dict[int, DType] = {helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in dtypes.ALL}


def dtype_name(code: int) -> str:
    return TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else f"number {code}"


def _external_file(location: str, model: Path) -> Path:
    """A model that is a link, as in a download cache, has two folders: the link's and its target's."""
    written, file = PurePath(location), (model.parent / location).resolve()
    is_inside = any(map(file.is_relative_to, (model.parent.resolve(), model.resolve().parent)))
    if written.anchor or ".." in written.parts or not is_inside:
        raise ValueError(f"its data is in {location!r}, which leads outside the model's folder")
    if not file.is_file():
        raise ValueError(f"its data is in {location!r}, and the model's folder has no such file")
    return file


def _external_elements(tensor: TensorProto, model: Path) -> HostArray:
    entries, dtype = {entry.key: entry.value for entry in tensor.external_data}, DTYPES[tensor.data_type]
    file = _external_file(entries.get("location", ""), model)
    offset, size = int(entries.get("offset", 0)), prod(tensor.dims) * dtype.itemsize
    if int(entries.get("length", size)) != size:
        raise ValueError(f"its shape needs {size} bytes, and it has {entries['length']}")
    if not 0 <= offset <= file.stat().st_size - size:
        raise ValueError(f"{entries['location']!r} is cut short: it does not hold {size} bytes from {offset} on")
    return np.fromfile(file, np.uint8, size, offset=offset).view(dtype).reshape(tensor.dims)


def elements(tensor: TensorProto, model: Path) -> HostArray:
    """Of a tensor whose dtype is one of ours."""
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError(f"its shape is {list(tensor.dims)}")
        is_external = tensor.data_location == TensorProto.EXTERNAL
        value: HostArray = _external_elements(tensor, model) if is_external else numpy_helper.to_array(tensor)
    except ValueError as error:
        raise ValueError(f"tensor {tensor.name!r}: {error}") from None
    return value.view(np.uint8) != 0 if value.dtype == np.bool else value  # kernels count on booleans being 0 or 1


def dense_elements(sparse: Any, model: Path) -> HostArray:
    values, indices = elements(sparse.values, model), elements(sparse.indices, model)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    np.put(dense, indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape), values)
    return dense
