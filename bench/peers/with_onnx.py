"""ONNX Runtime on the CPU, with fixed sizes and all of its graph optimisations."""

from typing import Any

import onnx
import onnxruntime

from machine import CORES
from peers import Compiled, Forms, Job
from workload import Array


def open_session(nodes: str, inputs: tuple[Array, ...]) -> Any:
    parameters = ", ".join(f"float{list(array.shape)} x{index}" for index, array in enumerate(inputs))
    text = f'<ir_version: 9, opset_import: ["" : 20]> graph ({parameters}) => (float[] y) {{ {nodes} }}'
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    model = onnx.parser.parse_model(text).SerializeToString()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def compile_nodes(nodes: str) -> Compiled:
    session = None
    names: list[str] = []

    def call(*inputs: Array) -> Any:
        nonlocal session, names
        if session is None:
            session = open_session(nodes, inputs)
            names = [parameter.name for parameter in session.get_inputs()]
        return session.run(["y"], dict(zip(names, inputs, strict=True)))

    return Compiled(call)


def forms(job: Job) -> Forms:
    return {"": lambda: compile_nodes(job.workload.onnx_nodes)}
