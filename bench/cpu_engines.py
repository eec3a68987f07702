"""The CPU engines that the benchmarks time, each at its best settings.

Each is imported where it is loaded, so that a process that measures memory holds only one.
"""

import ctypes
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from networks import Floats

Step = Callable[[], Sequence[Floats]]

os.environ.update(CI="true", NNCF_CI="1", ORT_DISABLE_TELEMETRY="1")  # no usage reports


def load_nightglass(cfg: Path, weights: Path, threads: int, x: Floats, precision: str) -> Step:
    import nightglass

    calibration = weights.with_suffix(".calibration") if precision == "int8" else None
    if calibration and not calibration.exists():
        nightglass.quantize(cfg, [x[0].transpose(1, 2, 0)], calibration, weights=weights)
    model = nightglass.load(cfg, weights, device="cpu", precision=precision, threads=threads, calibration=calibration)
    return lambda: model.forward(x)


def load_darknet(library: Path, cfg: Path, weights: Path, x: Floats) -> Step:
    os.dup2(2, 1)  # it prints as it loads, and this is a process of its own
    darknet = ctypes.CDLL(str(library))
    darknet.load_network_custom.restype = ctypes.c_void_p
    network = ctypes.c_void_p(darknet.load_network_custom(bytes(cfg), bytes(weights), 0, 1))

    def step() -> Sequence[Floats]:
        darknet.network_predict_ptr(network, ctypes.c_void_p(x.ctypes.data))
        return []

    return step


def load_onnx_runtime(model: Path, threads: int, x: Floats) -> Step:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"input": x})


def load_openvino(model: Path, threads: int, x: Floats, precision: str = "fp32") -> Step:
    """Unasked it takes bf16 where the processor has it, and so it does round its int8 layers."""
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    network = openvino.Core().read_model(model)
    if precision == "fp32":
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    elif precision == "int8":
        import nncf

        nncf.disable_logging()
        network = nncf.quantize(network, nncf.Dataset([x]), subset_size=1, preset=nncf.QuantizationPreset.MIXED)
    request = openvino.Core().compile_model(network, "CPU", settings).create_infer_request()
    return lambda: request.infer([x], share_inputs=True, share_outputs=True).to_tuple()


def load_mnn(model: Path, threads: int, x: Floats) -> Step:
    import MNN
    import onnx

    converted = model.with_suffix(".mnn")
    words = ["mnnconvert", "-f", "ONNX", "--modelFile", str(model), "--MNNModel", str(converted)]
    # The converter's own entry point would report its use.
    subprocess.run(
        [sys.executable, "-c", f"import _tools; _tools.mnnconvert({words!r})"], check=True, capture_output=True
    )
    net = MNN.Interpreter(str(converted))
    session = net.createSession({"numThread": threads, "precision": "high"})
    planar = MNN.Tensor_DimensionType_Caffe
    given = MNN.Tensor(x.shape, MNN.Halide_Type_Float, x, planar)
    heads = [net.getSessionOutput(session, output.name) for output in onnx.load(model).graph.output]
    copies = [
        MNN.Tensor(h.getShape(), MNN.Halide_Type_Float, np.zeros(h.getShape(), np.float32), planar) for h in heads
    ]

    def step() -> Sequence[Floats]:
        net.getSessionInput(session).copyFrom(given)
        net.runSession(session)
        for head, copy in zip(heads, copies, strict=True):
            head.copyToHostTensor(copy)
        return [copy.getNumpyData() for copy in copies]

    return step


@dataclass
class NcnnLayer:
    kind: str
    inputs: list[str]
    output: str
    keys: str = ""


def ncnn_layers(model: Path) -> tuple[list[NcnnLayer], bytes]:
    """With activations fused, as ncnn's own optimiser fuses them. Raises KeyError for an operator that is not known."""
    import onnx

    graph = onnx.load(model).graph
    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    layers, weights = [NcnnLayer("Input", [], "input")], b""
    made: dict[str, NcnnLayer] = {}
    for node in graph.node:
        a = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
        inputs, operator = [name for name in node.input if name and name not in values], node.op_type
        if operator in ("Softplus", "Tanh"):  # parts of mish, which is fused at its Mul
            continue
        if operator in ("LeakyRelu", "Relu", "Mul"):
            made[node.output[0]] = convolution = made[inputs[0]]
            convolution.output = node.output[0]
            convolution.keys += {"LeakyRelu": " 9=2 -23310=1,1.0e-01", "Relu": " 9=1", "Mul": " 9=5"}[operator]
            continue
        if operator == "Conv":
            w, b = values[node.input[1]], values[node.input[2]]
            weights += bytes(4) + w.tobytes() + b.tobytes()
            kind = "ConvolutionDepthWise" if a["group"] > 1 else "Convolution"
            keys = f"0={len(w)} 1={w.shape[2]} 3={a['strides'][0]} 4={a['pads'][0]} 5=1 6={w.size} 7={a['group']}"
        elif operator == "MaxPool":
            top, left, bottom, right = a["pads"]
            kind = "Pooling"
            keys = f"0=0 1={a['kernel_shape'][0]} 2={a['strides'][0]} 3={left} 13={top} 14={right} 15={bottom} 5=1"
        elif operator == "Slice":
            kind, keys = "Crop", f"-23309=1,{values[node.input[1]][0]} -23310=1,{values[node.input[2]][0]} -23311=1,0"
        else:
            others = {"Concat": ("Concat", "0=0"), "Add": ("Eltwise", "0=1"), "Resize": ("Interp", "0=1 1=2.0 2=2.0")}
            kind, keys = others[operator]
        layers.append(made.setdefault(node.output[0], NcnnLayer(kind, inputs, node.output[0], keys)))
    return layers, weights


def ncnn_text(layers: list[NcnnLayer]) -> str:
    """In ncnn each tensor has one reader, so others get theirs from a Split."""
    readers = Counter(name for layer in layers for name in layer.inputs)
    copies = {name: [f"{name}_{i}" for i in range(count)] for name, count in readers.items() if count > 1}
    lines: list[str] = []
    for layer in layers:
        given = [copies[name].pop() if name in copies else name for name in layer.inputs]
        lines.append(f"{layer.kind} l{len(lines)} {len(given)} 1 {' '.join(given)} {layer.output} {layer.keys}")
        if split := copies.get(layer.output):
            lines.append(f"Split l{len(lines)} 1 {len(split)} {layer.output} {' '.join(split)}")
    blobs = sum(int(line.split()[3]) for line in lines)
    return "\n".join(["7767517", f"{len(lines)} {blobs}", *lines, ""])


def load_ncnn(model: Path, threads: int, x: Floats) -> Step:
    import ncnn
    import onnx

    layers, weights = ncnn_layers(model)
    model.with_suffix(".param").write_text(ncnn_text(layers))
    model.with_suffix(".bin").write_bytes(weights)
    net = ncnn.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute = threads, False
    if net.load_param(str(model.with_suffix(".param"))) or net.load_model(str(model.with_suffix(".bin"))):
        raise ValueError("ncnn refused the network")
    outputs = [output.name for output in onnx.load(model).graph.output]

    def step() -> Sequence[Floats]:
        extractor = net.create_extractor()
        extractor.input("input", ncnn.Mat(x[0]))
        return [np.array(extractor.extract(name)[1]) for name in outputs]

    return step


FP32_PEERS: dict[str, Callable[[Path, int, Floats], Step]] = {
    "ONNX Runtime": load_onnx_runtime,
    "OpenVINO": load_openvino,
    "ncnn": load_ncnn,
    "MNN": load_mnn,
}
