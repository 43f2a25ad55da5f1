"""Well-known networks as ONNX files, with their published weights: networks.py [NAME ...] prints where each is.

PyTorch exports them on first use, into build/networks or the folder that WEFT_NETWORKS names. A NAME ending in ".old"
comes from the TorchScript exporter, and any other from the one built on torch.export. With WEFT_RANDOM_WEIGHTS=1
they have random weights, and nothing is downloaded.
"""

import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workload import Array

HAS_RANDOM_WEIGHTS = os.environ.get("WEFT_RANDOM_WEIGHTS") == "1"
FOLDER = Path(os.environ.get("WEFT_NETWORKS", Path(__file__).resolve().parents[1] / "build/networks"))
FOLDER /= "random" if HAS_RANDOM_WEIGHTS else ""
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
GPT2 = "distilbert/distilgpt2"
BERT = "google-bert/bert-base-uncased"
VIT = "google/vit-base-patch16-224"
WHISPER = "openai/whisper-tiny"
# How each differs from the default of its kind in transformers.
CONFIGURATIONS: dict[str, dict[str, Any]] = {
    MINILM: {"model_type": "bert", "hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6},
    GPT2: {"model_type": "gpt2", "n_layer": 6},
    BERT: {"model_type": "bert"},
    VIT: {"model_type": "vit"},
    WHISPER: {"model_type": "whisper"},
}
GPT2_CACHE = [f"{kind}.{layer}" for layer in range(6) for kind in ("key", "value")]

Inputs = dict[str, Array]


@dataclass(frozen=True)
class Network:
    load: Callable[[], Any]
    """Gives a torch.nn.Module that takes the inputs in order."""
    inputs: Callable[[int, int], Inputs]
    """For a batch size and a length."""
    sizes: dict[str, dict[int, str]]
    """The symbolic axes of each input."""
    outputs: tuple[str, ...] = ("output",)


def _wrapped(inner: Any, forward: Callable[..., Any]) -> Any:
    import torch

    module = type("Wrapped", (torch.nn.Module,), {"forward": lambda self, *inputs: forward(self.inner, *inputs)})()
    module.inner = inner
    return module.eval()


def _unsettled(model: Any) -> Any:
    """Biases and scales start as 0 or 1, which a compiler could leave out."""
    import torch

    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter.add_(torch.randn_like(parameter) / 10)
    return model


def _transformer(kind: Any, name: str) -> Any:
    import torch
    from transformers import AutoConfig

    if not HAS_RANDOM_WEIGHTS:
        return kind.from_pretrained(name)
    torch.manual_seed(0)
    return _unsettled(kind.from_config(AutoConfig.for_model(**CONFIGURATIONS[name])))


def _encoder(name: str, part: str = "") -> Any:
    from transformers import AutoModel

    model = _transformer(AutoModel, name)
    return _wrapped(getattr(model, part) if part else model, lambda inner, *inputs: inner(*inputs).last_hidden_state)


def _classifier(name: str, is_pretrained: bool = not HAS_RANDOM_WEIGHTS) -> Any:
    import timm
    import torch

    torch.manual_seed(0)
    model = timm.create_model(name, pretrained=is_pretrained)
    if not is_pretrained:
        _unsettled(model)
        # Batch norm needs statistics, or the values fade to nothing.
        with torch.no_grad():
            for _ in range(20):
                model.train()(torch.randn(2, 3, 224, 224))
    return _wrapped(model, lambda inner, pixels: inner(pixels))


def _decoder() -> Any:
    from transformers import AutoModelForCausalLM, DynamicCache

    def step(inner: Any, tokens: Any, mask: Any, *past: Any) -> tuple[Any, ...]:
        cache = DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        result = inner(tokens, attention_mask=mask, past_key_values=cache, use_cache=True)
        return result.logits, *(part for layer in result.past_key_values.layers for part in (layer.keys, layer.values))

    return _wrapped(_transformer(AutoModelForCausalLM, GPT2), step)


def _normal(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def _tokens(batch: int, length: int) -> Array:
    return np.random.default_rng([batch, length]).integers(1000, 30000, (batch, length))


def text_inputs(batch: int, length: int) -> Inputs:
    """Each sentence is a token shorter than the one before it."""
    mask = np.arange(length) < np.maximum(length - np.arange(batch), 1)[:, None]
    zeros = np.zeros((batch, length), np.int64)
    return {"input_ids": _tokens(batch, length), "attention_mask": mask + zeros, "token_type_ids": zeros}


def decoder_inputs(batch: int, past: int, length: int = 1) -> Inputs:
    cache = {f"past.{name}": _normal(batch, 12, past, 64) for name in GPT2_CACHE}
    return {"input_ids": _tokens(batch, length), "attention_mask": np.ones((batch, past + length), np.int64), **cache}


def _text_network(name: str) -> Network:
    return Network(lambda: _encoder(name), text_inputs, dict.fromkeys(text_inputs(1, 1), {0: "batch", 1: "length"}))  # noqa: RUF024


def _image_network(load: Callable[[], Any]) -> Network:
    return Network(load, lambda batch, _: {"pixels": _normal(batch, 3, 224, 224)}, {"pixels": {0: "batch"}})


NETWORKS = {
    "minilm": _text_network(MINILM),
    "bert": _text_network(BERT),
    "resnet18": _image_network(lambda: _classifier("resnet18.a1_in1k")),
    "resnet50": _image_network(lambda: _classifier("resnet50.a1_in1k")),
    "mobilenet": _image_network(lambda: _classifier("mobilenetv2_100", is_pretrained=False)),
    "vit": _image_network(lambda: _encoder(VIT)),
    "whisper": Network(
        lambda: _encoder(WHISPER, "encoder"),
        lambda batch, _: {"features": _normal(batch, 80, 3000)},
        {"features": {0: "batch"}},
    ),
    "gpt2": Network(
        _decoder,
        lambda batch, length: decoder_inputs(batch, length, min(batch, 3)),
        {
            "input_ids": {0: "batch", 1: "length"},
            "attention_mask": {0: "batch", 1: "total"},
            **{f"past.{name}": {0: "batch", 2: "past"} for name in GPT2_CACHE},
        },
        ("logits", *(f"present.{name}" for name in GPT2_CACHE)),
    ),
}


def _export(network: Network, is_old: bool, path: Path) -> None:
    import torch

    inputs = network.inputs(2, 7)
    sizes = tuple(network.sizes[name] for name in inputs)
    options = {"dynamic_axes": network.sizes, "opset_version": 17} if is_old else {"dynamic_shapes": (sizes,)}
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.load(),
            tuple(map(torch.from_numpy, inputs.values())),
            path,
            input_names=list(inputs),
            output_names=list(network.outputs),
            dynamo=not is_old,
            verbose=False,
            **options,
        )


def exported(name: str) -> Path:
    folder = FOLDER / name
    if not folder.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=FOLDER))
        _export(NETWORKS[name.removesuffix(".old")], name.endswith(".old"), partial / "model.onnx")
        partial.rename(folder)
    return folder / "model.onnx"


def published_minilm(file: str = "model.onnx") -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))


if __name__ == "__main__":
    for chosen in sys.argv[1:] or NETWORKS:
        print(exported(chosen))
