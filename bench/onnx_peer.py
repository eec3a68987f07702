"""A network as an ONNX file, with the operators that PyTorch's exporter would use."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from networks import Layer, Network
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper


class Builder:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"t{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def layer(self, layer: Layer, inputs: list[str]) -> str:
        x, size, stride = inputs[0], layer.number("size"), layer.number("stride")
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2}
        if layer.kernel is not None and layer.bias is not None:
            x = self.add(
                "Conv", x, layer.kernel, layer.bias, pads=[layer.padding] * 4, group=layer.number("groups"), **window
            )
        elif layer.kind == "maxpool":
            before = (size - 1) // 2
            ends = zip(self.network.shape(layer.sources[0])[1:], layer.shape[1:], strict=True)
            after = [max(0, (out - 1) * stride + size - before - extent) for extent, out in ends]
            x = self.add("MaxPool", x, pads=[before, before, *after], **window)
        elif layer.kind == "route":
            parts = [self._slice(layer, part, source) for part, source in zip(inputs, layer.sources, strict=True)]
            x = self.add("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
        elif layer.kind == "shortcut":
            x = self.add("Add", *inputs)
        elif layer.kind == "upsample":
            scales = np.array([1, 1, stride, stride], np.float32)
            nearest = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
            x = self.add("Resize", x, "", scales, **nearest)
        elif layer.kind == "reorg":
            channels, height, width = self.network.shape(layer.sources[0])
            x = self.add("Reshape", x, np.array([1, channels // stride**2, height, stride, width, stride]))
            x = self.add("Reshape", self.add("Transpose", x, perm=[0, 3, 5, 1, 2, 4]), np.array([1, *layer.shape]))
        return self._activate(x, layer.activation)

    def _constant(self, values: NDArray[Any]) -> str:
        self.constants.append(numpy_helper.from_array(values, f"c{len(self.constants)}"))
        return str(self.constants[-1].name)

    def _slice(self, route: Layer, part: str, source: int) -> str:
        if route.number("groups") == 1:
            return part
        count = self.network.shape(source)[0] // route.number("groups")
        first = count * route.number("group_id", 0)
        return self.add("Slice", part, np.array([first]), np.array([first + count]), np.array([1]))

    def _activate(self, x: str, activation: str) -> str:
        match activation:
            case "linear":
                return x
            case "leaky":
                return self.add("LeakyRelu", x, alpha=0.1)
            case "mish":
                return self.add("Mul", x, self.add("Tanh", self.add("Softplus", x)))
            case "swish":
                return self.add("Mul", x, self.add("Sigmoid", x))
        return self.add({"relu": "Relu", "logistic": "Sigmoid"}[activation], x)


def write_onnx(network: Network, path: Path) -> None:
    builder = Builder(network)
    tensors = {-1: "input"}
    for index, layer in enumerate(network.layers):
        tensors[index] = builder.layer(layer, [tensors[source] for source in layer.sources])

    def describe(index: int) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(tensors[index], TensorProto.FLOAT, [1, *network.shape(index)])

    outputs = [describe(head.sources[0]) for head in network.heads]
    graph = helper.make_graph(builder.nodes, network.name, [describe(-1)], outputs, builder.constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7), path)
