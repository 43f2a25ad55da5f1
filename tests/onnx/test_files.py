"""Model files: their weights in every form, external data, and damage."""

import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from small_models import assert_agrees, compiled, model, normal, saved

import weft

LINEAR = "g (float[n, 32] x) => (float[n, 32] y) { product = MatMul(x, weight) y = Add(product, bias) }"


def linear():
    return model(LINEAR, weight=normal(32, 32), bias=normal(32))


def with_external_data(folder, location="weights.bin"):
    folder.mkdir(exist_ok=True)
    path = saved(linear(), folder / "m.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    source = onnx.load(path, load_external_data=False)
    for tensor in source.graph.initializer:
        tensor.external_data[0].value = location
    path.write_bytes(source.SerializeToString())
    return path


def test_external_data_is_read_from_beside_the_model(tmp_path, monkeypatch):
    path = with_external_data(tmp_path / "mes modèles")
    assert_agrees(path, [normal(3, 32)])
    monkeypatch.chdir(path.parent)
    assert compiled("m.onnx")(normal(3, 32)).shape == (3, 32)


def test_a_download_caches_links_are_followed(tmp_path):
    blobs = with_external_data(tmp_path / "blobs").parent
    (tmp_path / "snapshot").mkdir()
    for name, blob in (("m.onnx", "01"), ("weights.bin", "02")):
        (tmp_path / "snapshot" / name).symlink_to((blobs / name).rename(blobs / blob))
    x = normal(3, 32)
    np.testing.assert_allclose(compiled(tmp_path / "snapshot/m.onnx")(x), x @ normal(32, 32) + normal(32), atol=1e-5)


@pytest.mark.parametrize("location", ["../outside.bin", "inner/../../outside.bin", "{}/outside.bin", "link.bin"])
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    path = with_external_data(tmp_path / "model", location.format(tmp_path))
    (path.parent / "link.bin").symlink_to((path.parent / "weights.bin").rename(tmp_path / "outside.bin"))
    with pytest.raises(weft.Error, match=r"""tensor "weight": .*the model's folder"""):
        compiled(path)


def test_external_data_that_is_short_missing_or_no_file(tmp_path):
    path = with_external_data(tmp_path)
    with pytest.raises(weft.Error, match="a model in memory has no folder"):
        compiled(path.read_bytes())
    os.truncate(tmp_path / "weights.bin", 100)
    with pytest.raises(weft.Error, match=r"weights\.bin is truncated: expected 4096 bytes from offset 0"):
        compiled(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(weft.Error, match=r"weights\.bin: cannot open"):
        compiled(path)
    os.mkfifo(tmp_path / "weights.bin")
    with pytest.raises(weft.Error, match="expected a regular file"):
        compiled(path)


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int32", "int64", "uint64", "float16", "float32", "float64"]
)
@pytest.mark.parametrize("is_raw", [False, True])
def test_elements_in_each_of_the_protos_fields(dtype, is_raw):
    values = np.array([-3, 0, 100]).astype(dtype)
    code = helper.np_dtype_to_tensor_dtype(values.dtype)
    weight = helper.make_tensor("w", code, [3], values.tobytes() if is_raw else values, raw=is_raw)
    graph = helper.make_graph([], "g", [], [helper.make_tensor_value_info("w", code, [3])], [weight])
    np.testing.assert_array_equal(compiled(helper.make_model(graph))(), values, strict=True)


def test_sparse_weights_and_weights_listed_as_inputs():
    source = model("g (float[2, 3] x, float[3] bias) => (float[2, 3] y) { y = Sum(x, bias, few) }", bias=normal(3))
    values = helper.make_tensor("few", TensorProto.FLOAT, [2], [10, 20])
    indices = helper.make_tensor("", TensorProto.INT64, [2, 2], [0, 1, 1, 2])
    source.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 3]))
    assert_agrees(source, [normal(2, 3)])


def test_sparse_weights_without_values_need_no_indices():
    source = model("g (float[3] x) => (float[3] y) { y = Add(x, none) }")
    source.graph.sparse_initializer.add(values=helper.make_tensor("none", TensorProto.FLOAT, [0], []), dims=[3])
    np.testing.assert_array_equal(compiled(source)(normal(3)), normal(3))


def test_a_graph_in_two_pieces_is_merged(tmp_path):
    source = model("g (float[3] x) => (float[3] y) { y = Add(x, bias) }", bias=normal(3))
    weights = type(source)(graph={"initializer": [source.graph.initializer.pop()]})
    (tmp_path / "m.onnx").write_bytes(source.SerializeToString() + weights.SerializeToString())
    assert_agrees(tmp_path / "m.onnx", [normal(3)])


def test_four_bit_weights_in_blocks():
    source = model(
        """g (float[n, 7] x) => (float[n, 3] y) {
            weight = DequantizeLinear<axis = 0, block_size = 4>(codes, scales)
            y = MatMul(x, weight)
        }""",
        scales=normal(2, 3),
    )
    codes = np.arange(21).reshape(7, 3) % 16 - 8
    source.graph.initializer.append(helper.make_tensor("codes", TensorProto.INT4, [7, 3], codes.ravel()))
    x = normal(2, 7)
    np.testing.assert_allclose(compiled(source)(x), x @ (codes * normal(2, 3).repeat(4, 0)[:7]), rtol=1e-5)


def test_every_truncation_is_an_error():
    content = model("g (float[n] x) => (float[n] y) { y = Add(x, w) }", w=normal(1)).SerializeToString()
    # The last entry names a domain that no node uses.
    for length in range(len(content) - len(helper.make_opsetid("my", 1).SerializeToString()) - 2):
        with pytest.raises(weft.Error, match=r"<model>\.onnx: "):
            compiled(content[:length])


def test_a_changed_byte_gives_an_error_or_a_model():
    content = model(
        """g (float[n, 4] x) => (float[?, ?] y) {
            wanted = Constant<value = int64[2] {-1, 2}>()
            pairs = Reshape(x, wanted)
            y = Transpose<perm = [1, 0]>(pairs)
        }"""
    ).SerializeToString()
    refused = 0
    for position in range(len(content)):
        for flip in (0x01, 0x80):
            try:
                compiled(content[:position] + bytes([content[position] ^ flip]) + content[position + 1 :], target="cpu")
            except weft.Error:
                refused += 1
    assert refused > len(content)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "a web page"),
        (b"PK\3\4....", "zip archive"),
        (b"", "the file is empty"),
    ],
)
def test_what_people_download_by_mistake(tmp_path, content, words):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(weft.Error, match=words):
        compiled(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("opset", "body", "words"),
    [
        (99, "y = Relu(x)", "opset 99 is newer than"),
        (6, "y = Add<broadcast = 1>(x, x)", "the attribute broadcast is not supported; convert the model to opset 7"),
        (21, "y = Relu(nothing)", '"nothing" is not an input, an initializer or the output of an earlier node'),
        (21, "y = Relu(x, x)", "expected at most 1 input, found 2"),
        (21, "y = MatMul(x, x)", "the inner extents"),
        (21, "y = Concat(x, x)", "the attribute axis is missing"),
        (21, "y = Softmax<axis = 2>(x)", "axis 2 is out of range for rank 2"),
        (21, "y = Cast<to = 17>(x)", "float8e4m3fn is not supported"),
    ],
)
def test_a_bad_node_is_named(opset, body, words):
    with pytest.raises(weft.Error, match=rf'<model>\.onnx: node "y" \(\w+\): .*{words}'):
        compiled(model(f"g (float[2, 3] x) => (float[] y) {{ {body} }}", opset))


def test_a_bad_index_names_its_node():
    function = compiled(model("g (int64[n] ids) => (float[n, 4] y) { y = Gather(table, ids) }", table=normal(9, 4)))
    with pytest.raises(weft.Error, match=r'node "y" \(Gather\): reads table at index 9 on axis 0, whose extent is 9'):
        function(np.array([1, 9]))


def test_large_tables_are_saved_whole(tmp_path):
    weights = {"words": normal(70001, 63), "bias": normal(63), "places": normal(70003, 63)}
    body = "a = Gather(words, ids) b = Add(a, bias) c = Gather(places, ids) y = Mul(b, c)"
    source = model(f"g (int64[n] ids) => (float[n, 63] y) {{ {body} }}", **weights)
    weft.compile(source, target="cpu").save(tmp_path / "m.weft")
    found = weft.load(tmp_path / "m.weft", device="cpu")["main"](np.arange(70001))
    np.testing.assert_array_equal(found, (weights["words"] + weights["bias"]) * weights["places"][:70001])


def test_a_file_that_changed_is_not_saved_in_place_of_the_old(tmp_path):
    module = weft.compile(saved(linear(), tmp_path / "m.onnx"))
    saved(model("g (float[1] x) => (float[1] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    with pytest.raises(weft.Error, match="has changed since it was compiled"):
        module.save(tmp_path / "m.weft")
