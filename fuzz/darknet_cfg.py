"""Any cfg gives a network or a `FileFormatError`, quickly and in bounded memory.

python fuzz/darknet_cfg.py -max_total_time=60 -timeout=10 -len_control=0 -max_len=64
"""

import math
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

import ndfuse as nf
import ndfuse.nn  # first, so that it is not instrumented
from ndfuse._core.errors import FileFormatError

with atheris.instrument_imports(include=["ndfuse"]):
    from ndfuse import darknet

OPTIONS = {
    "Gaussian_yolo": "classes num mask anchors scale_x_y",
    "activation": "activation",
    "avgpool": "",
    "batchnorm": "",
    "connected": "output batch_normalize activation",
    "convolutional": "filters size stride stride_x pad padding groups dilation batch_normalize xnor share_index",
    "cost": "",
    "crop": "crop_height crop_width noadjust",
    "detection": "classes num side coords softmax sqrt",
    "crnn": "hidden output hidden_filters size pad groups dilation shortcut batch_normalize",
    "dropout": "probability",
    "gru": "output tanh batch_normalize",
    "l2norm": "",
    "local": "filters size stride pad",
    "local_avgpool": "size stride stride_y padding",
    "lstm": "output batch_normalize",
    "maxpool": "size stride stride_y padding",
    "normalization": "size alpha beta kappa",
    "region": "classes num coords anchors softmax",
    "reorg": "stride reverse extra",
    "reorg3d": "stride reverse",
    "rnn": "output hidden logistic shortcut batch_normalize",
    "route": "layers groups group_id",
    "sam": "from activation",
    "scale_channels": "from scale_wh",
    "shortcut": "from alpha activation",
    "softmax": "groups temperature",
    "upsample": "stride scale",
    "yolo": "classes num mask anchors scale_x_y new_coords nms_kind",
}
VALUES = [*map(str, (1, 2, 3, 4, 6, 7, 12, 0, -1, -2, 0.5, 1e99, 1024, 2**30)), "-1,0", "0,1", "mish", ""]
RUNNABLE = 10_000  # elements


def assembled(choices: atheris.FuzzedDataProvider) -> bytes:
    """A cfg of real sections and keys, which random bytes would seldom spell."""
    lines = ["[net]", *(f"{key}={choices.ConsumeIntInRange(1, 12)}" for key in ("channels", "height", "width"))]
    while choices.remaining_bytes() and len(lines) < 40:
        kind = choices.PickValueInList(list(OPTIONS))
        keys = [key for key in OPTIONS[kind].split() if choices.ConsumeBool()]
        values = (choices.PickValueInList(VALUES) or choices.ConsumeUnicodeNoSurrogates(8) for _ in keys)
        lines += [f"[{kind}]", *map("{}={}".format, keys, values)]
    return "\n".join(lines).encode()


def check(path: Path, data: bytes) -> None:
    path.write_bytes(data if data.startswith(b"[") else assembled(atheris.FuzzedDataProvider(data)))
    try:
        network = darknet.load(path)
    except FileFormatError as error:
        assert str(path) in str(error)
        return
    shapes = network.input_shape, *network.output_shapes, *(array.shape for array in network.stored())
    if max(map(math.prod, shapes)) <= RUNNABLE:
        result = network(nf.ones((2, *network.input_shape), nf.float32))
        assert isinstance(result, list) or (*result.shape, 1, 1)[:4] == (2, *network.output_shapes[-1])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        atheris.Setup(sys.argv, lambda data: check(Path(folder, "model.cfg"), data))
        atheris.Fuzz()
