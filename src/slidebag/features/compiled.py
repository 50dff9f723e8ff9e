"""Encoders on the CPU through OpenVINO, an optional extra. Plain ResNets also run in int8.

int8 rounds each ReLU's output to 256 levels between 0 and a calibrated ceiling, and each convolution's weights to
levels of their own for each output channel. The stem's input and the last ReLU stay in fp32.
"""

import operator
import sys
import warnings
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from slidebag.features.family import Family

sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # or the next line would phone home

import openvino
from openvino import opset13 as ops

RESNET_PIXELS, OTHER_PIXELS = 256 * 256, 2 * 224 * 224  # in a batch
WEIGHT_LIMIT = 63  # 7 bits: processors without VNNI add pairs of products in 16 bits, which 8 bits would overflow
HEADROOM = 1.25  # for tiles that excite a layer more than any calibration tile did
Ceilings = dict[nn.Module, float]


class Compiled:
    """(B, 3, side, side) in whole grey levels -> a family's features. It is int8 if given `calibrate`'s ceilings."""

    def __init__(self, family: Family, side: int, number_format: str, ceilings: Ceilings | None = None) -> None:
        self.lead = lead = family.lead
        self.batch = max(
            1, (RESNET_PIXELS if lead.is_plain_resnet else OTHER_PIXELS) // (lead.about["input_size"] or side) ** 2
        )
        shape = self.batch, 3, side, side
        model = _translated(family, shape, ceilings or {}) if lead.is_plain_resnet else _converted(family, shape)
        settings = {
            "NUM_STREAMS": torch.get_num_threads(),  # each core encodes batches of its own
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "ENABLE_CPU_PINNING": False,  # jobs side by side would all pin to the same cores
            "INFERENCE_PRECISION_HINT": {"fp32": "f32", "bf16": "bf16"}[number_format],
        }
        compiled = openvino.Core().compile_model(model, "CPU", settings)
        self.queue = openvino.AsyncInferQueue(compiled, 2 * torch.get_num_threads())  # a core's next batch is ready
        self.queue.set_callback(lambda request, rows: rows.append(request.get_output_tensor().data.copy()))

    def __repr__(self) -> str:
        return "OpenVINO"

    def __call__(self, images: Tensor) -> Tensor:
        results: list[list[np.ndarray]] = []
        for part in images.split(self.batch):
            tiles = (part.to(torch.uint8) if self.lead.is_plain_resnet else self.lead.prepared(part)).numpy()
            results.append([])
            filled = tiles if len(tiles) == self.batch else np.resize(tiles, (self.batch, *tiles.shape[1:]))
            self.queue.start_async([filled], results[-1])
        self.queue.wait_all()
        return torch.from_numpy(np.concatenate([rows for (rows,) in results])[: len(images)])


def _translated(family: Family, shape: tuple[int, ...], ceilings: Ceilings) -> openvino.Model:
    pixels, lead = ops.parameter(list(shape), np.uint8), family.lead
    images = ops.divide(ops.subtract(ops.convert(pixels, "f32"), _array(lead.mean)), _array(lead.std))
    return openvino.Model([_Translator(fx.symbolic_trace(family), ceilings).run(images)], [pixels])


def _converted(family: Family, shape: tuple[int, ...]) -> openvino.Model:
    """It takes prepared images, and reads torch's weights where they are."""
    example = family.lead.prepared(torch.zeros(shape))
    with warnings.catch_warnings(action="ignore"):  # that members hand their shared blocks' output on
        return openvino.convert_model(torch.export.export(family, (example,)), input=list(example.shape))


def calibrate(family: Family, images: Tensor) -> tuple[Tensor, Ceilings]:
    """torch's features of these images, and a ceiling for each ReLU but the last.

    Ceilings go up in steps of 9%, so that another machine's rounding rarely moves one.
    """
    peaks: Ceilings = {}

    def record(layer: nn.Module, _: Any, output: Tensor) -> None:
        peaks[layer] = max(peaks.get(layer, 1e-6), output.max().item())

    with ExitStack() as hooks:
        for layer in family.modules():
            if type(layer) is nn.ReLU:
                hooks.enter_context(layer.register_forward_hook(record))
        features = family.encode(images)
    peaks.popitem()
    return features, {layer: 2 ** (np.ceil(8 * np.log2(HEADROOM * peak)) / 8) for layer, peak in peaks.items()}


class _Translator(fx.Interpreter):
    """Runs torch's graph on OpenVINO's nodes in place of tensors, which builds the same graph there.

    Measured on the truncated ResNet-50, it is ready in 0.65 s where `openvino.convert_model` takes 1.9 s, and then runs
    as fast. In int8 each slide pays that time, and the converter would also need NNCF to place the rounding.
    """

    def __init__(self, graph: fx.GraphModule, ceilings: Ceilings) -> None:
        super().__init__(graph)
        self.ceilings, self.rounded = ceilings, False

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is torch.cat:
            return ops.concat(list(args[0]), args[1])
        assert target is operator.add
        return ops.add(*args)

    def call_module(self, target: Any, args: Any, kwargs: Any) -> Any:
        layer, (x,) = self.fetch_attr(target), args
        match layer:
            case nn.Conv2d():
                return self._convolution(x, layer)
            case nn.BatchNorm2d():
                statistics = layer.weight, layer.bias, layer.running_mean, layer.running_var
                return ops.batch_norm_inference(x, *map(_array, statistics), layer.eps)
            case nn.ReLU() if layer in self.ceilings:
                self.rounded, limits = True, [np.float32(0), np.float32(self.ceilings[layer])]
                return ops.fake_quantize(ops.relu(x), *limits, *limits, 256)
            case nn.ReLU():
                return ops.relu(x)
            case nn.MaxPool2d():
                stride, padding, size = ([each] * 2 for each in (layer.stride, layer.padding, layer.kernel_size))
                return ops.max_pool(x, stride, [1, 1], padding, padding, size).output(0)
            case nn.AvgPool2d():
                stride, size = ([each] * 2 for each in (layer.stride, layer.kernel_size))
                return ops.avg_pool(x, stride, [0, 0], [0, 0], size, True, "ceil" if layer.ceil_mode else "floor")
            case nn.AdaptiveAvgPool2d():
                return ops.reduce_mean(x, [2, 3])
        assert isinstance(layer, nn.Identity | nn.Flatten)
        return x

    def _convolution(self, x: Any, layer: nn.Conv2d) -> Any:
        weights: Any = _array(layer.weight)
        if layer.groups > 1:
            weights = weights.reshape(layer.groups, -1, *weights.shape[1:])
        if self.rounded:
            step = np.maximum(np.abs(weights).max(axis=(-3, -2, -1), keepdims=True), 1e-12) / WEIGHT_LIMIT
            weights = ops.multiply(ops.convert(np.rint(weights / step).astype(np.int8), "f32"), step)
        convolve = ops.group_convolution if layer.groups > 1 else ops.convolution
        x = convolve(x, weights, layer.stride, layer.padding, layer.padding, layer.dilation)
        return x if layer.bias is None else ops.add(x, _array(layer.bias).reshape(1, -1, 1, 1))


def _array(tensor: Tensor | None) -> np.ndarray:
    assert tensor is not None
    return tensor.detach().cpu().contiguous().numpy()
