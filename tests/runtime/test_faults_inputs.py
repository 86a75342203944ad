"""Files and names that were not made with care. fuzz/ searches for more."""

import json
import re
import zipfile
import zlib
from collections import namedtuple
from xml.etree import ElementTree

import numpy as np
import pytest
from children import output_of
from safetensors import safe_open
from safetensors.numpy import save_file

import ndfuse as nf

NAME = "\"]; x -> y; <script>&amp;</text> ''' \\\n{0/0} \0\ud800"


def test_every_stored_operation_is_known_to_a_process_that_only_loads():
    script = """
        from ndfuse._ir.primitive import PRIMITIVES
        from ndfuse._export.encoding import SIGNATURES

        print(*set(SIGNATURES) - set(PRIMITIVES))
    """
    assert output_of(script) == []


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_member_that_cannot_be_unpacked_in_bounded_memory_is_refused(method, tmp_path):
    with zipfile.ZipFile(tmp_path / "x.npz", "w", method) as archive, archive.open("a.npy", "w") as member:
        np.save(member, np.zeros(10))
    with pytest.raises(nf.io.FileFormatError, match="compressed by a method"):
        nf.io.load(tmp_path / "x.npz")


def test_names_stay_text_in_pictures():
    def function(tree):
        copy = nf.kernel(NAME, cpu=lambda x, out: np.copyto(out, x))
        return {NAME: copy(tree[NAME], outputs=tree[NAME])}

    function.__name__ = NAME
    graph = nf.trace(function, {NAME: np.ones(3)})
    tags = {element.tag.split("}")[1] for element in ElementTree.fromstring(graph.to_svg().encode()).iter()}
    assert tags == {"svg", "g", "rect", "path", "text"}
    outside_quotes = re.sub(r'"(\\.|[^"\\\n])*"', "", graph.to_dot().encode().decode())
    assert "script" in graph.to_dot() and not re.search(r'script|x -> y|"', outside_quotes)


def test_names_stay_out_of_generated_python(any_mode):
    pair = namedtuple("pair", "first")
    pair.__name__ = "raise SystemExit #"

    def function(tree, **keywords):
        return {NAME: pair(tree[NAME] + keywords[NAME]), "text": tree["text"]}

    function.__name__ = NAME
    compiled, x = nf.compile(function, strict=True), nf.asarray(np.ones(3))
    results = [compiled({NAME: x, "text": NAME}, **{NAME: x}) for _ in range(4)]
    assert [(result[NAME].first.tolist(), result["text"]) for result in results] == [([2, 2, 2], NAME)] * 4
    assert compiled.traces == 1


def save_edited(graph, path, edit):
    """The file gets a right checksum."""
    graph.save(path)
    with safe_open(path, framework="np") as file:
        metadata, names = file.metadata(), [f"constant.{k}" for k in range(len(file.keys()))]
        tensors = {name: file.get_tensor(name) for name in names}
    edit(description := json.loads(metadata["graph"]))
    text = json.dumps(description)
    checksum = zlib.crc32(text.encode() + b"".join(x.tobytes() for x in tensors.values()))
    save_file(tensors, path, metadata | {"graph": text, "crc32": f"{checksum:08x}"})


@pytest.mark.parametrize("keys", [["a"] * 50_001, "a " * 50_001], ids=["list", "string"])
def test_named_tuple_with_too_many_fields_is_refused(keys, tmp_path):
    tree = {"type": "namedtuple", "name": "wide", "keys": keys, "items": []}
    save_edited(nf.trace(lambda: None), tmp_path / "graph", lambda description: description.update(results=tree))
    with pytest.raises(nf.io.FileFormatError, match="more than 50000 fields"):
        nf.Graph.load(tmp_path / "graph")


def test_message_from_a_file_stays_text_in_a_replay(tmp_path):
    path, graph = tmp_path / "graph", nf.trace(lambda x, i: x[i], np.ones(3), np.array([0]))
    save_edited(graph, path, lambda description: description["function"]["checks"][0].update(message=NAME))
    compiled = nf.compile(nf.Graph.load(path))
    assert [compiled(np.arange(3.0), np.array([2])) for _ in range(3)] == [2] * 3
    with pytest.raises(IndexError, match="<script>"):
        compiled(np.ones(3), np.array([3]))
