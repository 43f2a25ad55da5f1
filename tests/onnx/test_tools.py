"""vmrun and vmcompile on models, and the cache of compiled code."""

import json
import os
import pty
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from small_models import BIN, compile_with_cuda, compiled, model, normal, peer_results, saved, tool

ODD_INPUT = 'in put="1"/*:0'
ODD_OUTPUT = "../out\n*/é"


@pytest.fixture
def network(tmp_path):
    source = model(
        """g (float[batch, 32] x) => (float[batch, 16] y) {
            hidden = MatMul(x, weight)
            active = Relu(hidden)
            y = Softmax(active)
        }""",
        weight=normal(32, 16),
    )
    for node, name in zip(source.graph.node, ("/dense/MatMul", "/dense/Relu", "/head/Softmax"), strict=True):
        node.name = name
    source.graph.input[0].name = source.graph.node[0].input[0] = ODD_INPUT
    source.graph.output[0].name = source.graph.node[2].output[0] = ODD_OUTPUT
    source.graph.node[0].output[0] = source.graph.node[1].input[0] = "../dense/out"
    return saved(source, tmp_path / "net.onnx")


def test_inputs_and_outputs_keep_their_names(network, tmp_path):
    x = normal(5, 32)
    np.save(tmp_path / "x.npy", x)
    tool("vmcompile", network, "-o", tmp_path / "net.weft")
    for graph in (network, tmp_path / "net.weft"):
        report = tool("vmrun", graph, f"{ODD_INPUT}={tmp_path}/x.npy", "--output", tmp_path / "out", "--json")
        assert json.loads(report)["results"] == [{"dtype": "float32", "shape": [5, 16], "name": ODD_OUTPUT}]
        np.testing.assert_allclose(np.load(tmp_path / "out/0.npy"), peer_results(network, [x])[0], atol=1e-6)
    assert compiled(network)(**{ODD_INPUT: x}).shape == (5, 16)


@pytest.mark.parametrize("name", ['"\\\n#error */', "template", "threadIdx", "NULL", "__shared__"])
def test_a_name_stays_text_in_cuda(name, tmp_path):
    source = model("g (int64[n] at) => (float[?] y) { y = Gather(table, at) }", table=normal(9))
    source.graph.node[0].name = source.graph.input[0].name = source.graph.node[0].input[1] = name
    source.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    file = compile_with_cuda(saved(source, tmp_path / "m.onnx"), "cuda:sm_80")
    assert json.loads(tool("vmrun", file, "--info", "--json"))["functions"][0]["inputs"][0]["name"] == name


def test_a_file_for_cpus_and_gpus_holds_its_weights_once(tmp_path):
    weights = normal(2500, 1100)
    source = model("g (float[64, 2500] x) => (float[?, ?] y) { y = MatMul(x, w) }", w=weights)
    file = compile_with_cuda(saved(source, tmp_path / "m.onnx"), "cpu,cpu:x86-64-v4,cuda:sm_80,cuda:sm_90")
    assert file.stat().st_size < 1.1 * weights.nbytes


def test_a_dumped_value_stays_in_the_folder(network, tmp_path):
    np.save(tmp_path / "x.npy", normal(5, 32))
    tool("vmrun", network, tmp_path / "x.npy", "--dump", "../dense/out", "--output", tmp_path / "out")
    found = np.load(tmp_path / "out/..%2Fdense%2Fout.npy")
    np.testing.assert_allclose(found, normal(5, 32) @ normal(32, 16), atol=1e-5)


def test_info_lists_what_a_file_holds(network, tmp_path):
    tool("vmcompile", network, "--target", "cpu", "-o", tmp_path / "net.weft")
    info = json.loads(tool("vmrun", tmp_path / "net.weft", "--info", "--json", "--define", "batch=10"))
    assert info["targets"] == ["cpu:x86-64-v3"]
    assert info["constant_bytes"] == 32 * 16 * 4
    (main,) = info["functions"]
    assert main["inputs"] == [{"name": ODD_INPUT, "dtype": "float32", "shape": ["batch", "32"]}]
    assert main["outputs"] == [{"name": ODD_OUTPUT, "dtype": "float32", "shape": ["batch", "16"]}]
    # The hidden values and the result.
    assert main["working_bytes"] == 2 * 10 * 16 * 4
    assert "working memory: about batch * 128 bytes" in tool("vmrun", network, "--info")


def test_reports_speak_of_nodes(network, tmp_path):
    profile = json.loads(tool("vmrun", network, "--random", "--profile", "--json", "--min-time", "0"))["profile"]
    assert [node for row in profile for node in row["nodes"]] == ["/dense/MatMul", "/dense/Relu", "/head/Softmax"]
    assert "check passed" in tool("vmrun", network, "--random", "--check")
    failure = tool("vmrun", network, "--random", "--check", "--rtol", "0", "--atol", "0", status=1)
    assert re.search(r'net\.onnx: node "/\w+/\w+" \(\w+\): kernel \S+ \(nodes? "/', failure)
    np.save(tmp_path / "x.npy", np.full((1, 32), np.inf, np.float32))
    assert 'node "/dense/MatMul" (MatMul)' in tool("vmrun", network, tmp_path / "x.npy", "--stop-on-nan", status=1)


@pytest.mark.parametrize("form", ["ir", "ir:read"])
def test_the_printed_model_runs_with_its_weights(network, tmp_path, form):
    text = tool("vmcompile", network, "--emit", form)
    assert ("R.matmul" in text) == (form == "ir:read")
    x = normal(5, 32)
    found = compiled(text, weights={"weight": normal(32, 16)})(x)
    np.testing.assert_allclose(found, peer_results(network, [x])[0], atol=1e-6)
    assert not list(tmp_path.glob("cache/weft/compiled/*.weft"))


def test_vmcompile_leaves_an_operator_to_the_run(tmp_path):
    path = saved(model("g (float[n] x) => (float[n] y) { y = my.Warp(x) }"), tmp_path / "m.onnx")
    assert 'my.Warp, in node "y"' in tool("vmcompile", path, "-o", tmp_path / "m.weft", status=1)
    tool("vmcompile", path, "-o", tmp_path / "m.weft", "--extern", "my.Warp")
    assert "my.Warp" in tool("vmrun", tmp_path / "m.weft", "--random", status=1)
    np.testing.assert_array_equal(
        compiled(tmp_path / "m.weft", functions={"my.Warp": np.negative})(normal(3)), -normal(3)
    )


def entries(folder):
    return {path.name: path.stat().st_ino for path in folder.glob("*")}


def test_a_second_start_takes_the_cache(network, cache_folder):
    first = tool("vmrun", network, "--random")
    stored = entries(cache_folder)
    assert len(stored) == 1
    assert tool("vmrun", network, "--random") == first
    assert entries(cache_folder) == stored
    tool("vmrun", network, "--random", "--no-cache", "--define", "batch=2")
    assert entries(cache_folder) == stored


def test_the_key_holds_content_options_and_target(tmp_path, cache_folder):
    source = model("g (float[n] x) => (float[n] y) { y = Add(x, w) }", w=np.float32([1]))
    path = saved(source, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    assert "[3.0]" in tool("vmrun", path, "x=2")
    (tmp_path / "w.bin").write_bytes(np.float32(5).tobytes())
    assert "[7.0]" in tool("vmrun", path, "x=2")
    for options in (["--define", "n=1"], ["--device", "cpu"], ["--disable-pass", "fold"]):
        tool("vmrun", path, "x=2", *options)
    assert len(entries(cache_folder)) == 5


@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[:-1], lambda old: old[:999] + b"?" + old[1000:]])
def test_a_damaged_entry_is_a_miss(network, cache_folder, damage):
    first = tool("vmrun", network, "--random")
    (entry,) = cache_folder.glob("*")
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    assert tool("vmrun", network, "--random") == first
    assert entry.read_bytes() == whole


def test_the_cache_is_bounded_and_shared(tmp_path, cache_folder, monkeypatch):
    monkeypatch.setenv("WEFT_CACHE_MB", "1")
    source = model("g (float[n, 300] x) => (float[n, 300] y) { y = MatMul(x, w) }", w=normal(300, 300))
    path = saved(source, tmp_path / "m.onnx")

    def run(size):
        return tool("vmrun", path, "--random", "--device", "cpu", "--define", f"n={size}")

    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(run, [1, 2, 3, 4] * 4))
    assert outputs == outputs[:4] * 4
    run(5)
    assert 0 < sum(path.stat().st_size for path in cache_folder.glob("*")) <= 1 << 20


def test_a_folder_that_others_can_write_is_not_used(network, cache_folder):
    cache_folder.mkdir(parents=True)
    cache_folder.chmod(0o777)
    tool("vmrun", network, "--random")
    assert not entries(cache_folder)


def test_a_long_compile_shows_progress_on_a_terminal(tmp_path):
    body = " ".join(f"v{i + 1} = Conv<pads = [{i % 7}, {i // 7}, 0, 0]>(v{i}, w)" for i in range(49))
    source = model(f"g (float[n, 16, h, w] v0) => (float[] v49) {{ {body} }}", w=normal(16, 16, 3, 3))
    command = [BIN / "vmcompile", saved(source, tmp_path / "m.onnx"), "--target", "cpu", "-o", tmp_path / "m.weft"]
    ours, theirs = pty.openpty()
    with subprocess.Popen(command, stderr=theirs) as process:
        os.close(theirs)
        shown = os.read(ours, 1000)
        process.kill()
    os.close(ours)
    assert re.match(rb"\rweft: [a-z ]+: \d+ of \d+", shown)
