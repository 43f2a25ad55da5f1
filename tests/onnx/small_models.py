"""Models written in ONNX's own text form, with ONNX Runtime as the judge."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from backend import DEVICE

import weft

BIN = Path(os.environ.get("WEFT_BUILD", Path(__file__).resolve().parents[2] / "build")) / "bin"


def model(text, opset=21, **weights):
    made = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]> {text}')
    made.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return made


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


def compiled(source, **options):
    return weft.compile(source, **{"device": DEVICE, "cache": False, **options})["main"]


def peer_results(source, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(source if isinstance(source, Path) else source.SerializeToString(), options)
    return session.run(None, {value.name: array for value, array in zip(session.get_inputs(), inputs, strict=True)})


def assert_agrees(source, *calls):
    """One compile serves all of `calls`, each a list of inputs."""
    function = compiled(source)
    for inputs in calls:
        arrays = [np.asarray(value) for value in inputs]
        for found, expected in zip(as_list(function(*arrays)), peer_results(source, arrays), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, strict=True)
    return function


def tool(name, *arguments, status=0):
    """Its standard output, or its standard error if it is meant to fail."""
    done = subprocess.run([BIN / name, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def compile_with_cuda(path, targets):
    """Returns the .weft file, or skips the test without NVRTC."""
    output = path.with_suffix(".weft")
    command = [BIN / "vmcompile", path, "-o", output, "--target", targets]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if "cannot load NVRTC" in done.stderr:
        pytest.skip("NVRTC is not installed")
    assert done.returncode == 0, done.stderr
    return output


def saved(source, path, **options):
    onnx.save(source, path, **options)
    return path
