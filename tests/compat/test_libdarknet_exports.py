"""The calls that Darknet exports beyond those of darknet.py, and what many calls leave behind."""

import ctypes as c
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from darknet_clients import CURRENT, FLOAT, FLOATS, HANK_AI, IMAGE, INT, JUNE_2020, PJREDDIE, TEXT, pixels, read
from darknet_command import MODEL, ROOT, darknet, edit, read_until
from PIL import Image

LAYERS = ROOT / "tests/data/layers"
FILES = [name.encode() for name in MODEL]
dn = CURRENT
each_client = pytest.mark.parametrize(
    "client", [CURRENT, JUNE_2020, PJREDDIE, HANK_AI], ids=["current", "2020", "pjreddie", "hank-ai"]
)

UNSUPPORTED = """
    get_network_layer free_layer free_layer_custom optimize_picture read_tree load_data load_data_in_thread load_thread
    free_data free_load_threads cuda_get_context cuda_pull_array cuda_pull_array_async network_predict_gl_texture
    set_track_id fill_remaining_id
"""
# With those, all that has LIB_API in AlexeyAB's darknet.h, and the C functions of yolo_v2_class.hpp.
OTHERS = """
    load_network load_network_custom free_network free_network_ptr get_base_args do_nms_sort do_nms_obj diounms_sort
    network_predict network_predict_ptr set_batch_network get_network_boxes network_predict_batch free_detections
    free_batch_detections fuse_conv_batchnorm calculate_binary_weights detection_to_json make_network_boxes reset_rnn
    network_predict_image network_predict_image_letterbox validate_detector_map train_detector test_detector
    network_width network_height make_image_red make_attention_image resize_image quantize_image copy_image_from_bytes
    letterbox_image rgbgr_image make_image load_image_color free_image crop_image resize_min cuda_set_device free_ptrs
    top_k get_metadata delete_json_sender send_json_custom get_time_point init_cpu init detect_image detect_mat dispose
    get_device_count get_device_name built_with_cuda built_with_cudnn built_with_opencv
"""


def call(name, result, *arguments, client=dn):
    function = client.library[name]
    function.restype = result
    return function(*(FLOAT(one) if isinstance(one, float) else one for one in arguments))


def image_of(values):
    return call("float_to_image", IMAGE, *values.shape[::-1], values.ctypes.data_as(FLOATS))


def ramp(*shape):
    return np.linspace(0, 1, np.prod(shape), dtype=np.float32).reshape(shape)


@each_client
def test_every_symbol_exists_and_those_that_cannot_work_say_so(client, capfd):
    assert [name for name in OTHERS.split() if not hasattr(client.library, name)] == []
    for name in UNSUPPORTED.split():
        assert call(name, c.c_void_p, None, 0, client=client) is None
        assert f"{name}: is not supported" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("kind", "beta", "kept"), [(0, 0.6, 1), (3, 0.6, 1), (1, 1.0, 2), (2, 0.6, 2), (2, 1.0, 1)], ids=str
)
@each_client
def test_diounms_sort_takes_the_distance_off_the_overlap(client, kind, beta, kept):
    """The IoU is 0.6 and d²/c² is 0.0244, whose power of 0.6 is 0.108."""
    array = (client.get_network_boxes.restype._type_ * 2)()
    for one, x, score in zip(array, [0.5, 0.6], [0.5, 0.75], strict=True):
        one.box[:], one.classes, one.objectness, one.prob = [x, 0.5, 0.4, 0.4], 1, 1, (FLOAT * 1)(score)
    call("diounms_sort", None, array, 2, 1, 0.55, kind, beta, client=client)
    assert [one.scores[0] for one in read(array, 2)] == [0.75, 0.5][:kept]


def test_resize_image_gives_darknets_pixels():
    recorded = list(LAYERS.glob("preprocess/*_resize_*.npy"))
    assert recorded
    for path in recorded:
        name, _, size = path.stem.rsplit("_", 2)
        image = dn.load_image_color(bytes(next(path.parent.glob(f"{name}.*"))), 0, 0)
        assert abs(pixels(call("resize_image", IMAGE, image, *map(int, size.split("x")))) - np.load(path)).max() < 1e-5


def test_the_other_image_calls():
    values = ramp(5, 4, 6)
    image = image_of(values)
    assert np.array_equal(pixels(call("copy_image", IMAGE, image)), values)
    padded = np.pad(values, [(0, 0), (0, 2), (2, 0)], "edge")
    assert np.array_equal(pixels(call("crop_image", IMAGE, image, -2, 1, 7, 5)), padded[:, 1:6, :7])
    assert pixels(call("resize_min", IMAGE, image, 2)) == pytest.approx(
        np.stack([values[..., 0], values[..., 2:4].mean(2), values[..., 5]], 2)[:, ::3], abs=1e-6
    )
    assert pixels(call("resize_min", IMAGE, image, 4)).ctypes.data == values.ctypes.data
    call("quantize_image", None, image)
    assert values == pytest.approx((np.floor(ramp(5, 4, 6) * 255) + 0.5) / 255, abs=1e-6)
    total = values.sum(0)
    call("make_image_red", None, image)
    assert (values[0], values[1:].any()) == (pytest.approx(total), False)

    gradients, picture = np.ones((3, 8, 8), np.float32), ramp(3, 8, 8)
    arrays = [one.ctypes.data_as(FLOATS) for one in (gradients, picture)]
    attention = pixels(call("make_attention_image", IMAGE, 192, *arrays, 8, 8, 3, 0.25))
    assert attention == pytest.approx(0.25 * np.array([8, 4, 4]).reshape(3, 1, 1) / 3 + 0.75 * picture, abs=1e-5)


def test_images_are_loaded_in_any_channels_and_saved():
    grey = call("load_image", IMAGE, b"images/gray.png", 0, 0, 0)
    expected = np.asarray(Image.open("images/gray.png"))
    assert pixels(grey) == pytest.approx(expected[None] / 255, abs=1e-6)
    call("save_image", None, grey, b"saved")
    assert abs(np.asarray(Image.open("saved.jpg").convert("L"), int) - expected).mean() < 6


def test_set_batch_network_sets_how_many_images_are_read(capfd):
    net = c.c_void_p(dn.load())
    images = [dn.load_image_color(f"set/{i}.png".encode(), 64, 64) for i in range(2)]
    alone = [value for image in images for value in dn.network_predict_image(net, image)[: 21 * 8 * 8]]
    call("set_batch_network", None, net, 2)
    batch = np.stack([pixels(image) for image in images])
    assert dn.network_predict_ptr(net, batch.ctypes.data_as(FLOATS))[: len(alone)] == alone
    call("free_network", None, net)
    assert (dn.network_width(net), "has been freed" in capfd.readouterr().err) == (0, True)


@pytest.mark.parametrize("client", [CURRENT, JUNE_2020], ids=["current", "2020"])
def test_detection_to_json_and_test_detector_give_the_commands_text(client):
    darknet("detector", "test", *MODEL, "set/1.png", "-out", "command.json")
    call("test_detector", None, *FILES, b"set/1.png", 0.25, 0.5, 1, 0, 0, b"call.json", 0, 0, client=client)
    assert Path("call.json").read_text() == Path("command.json").read_text()

    net = client.load()
    client.network_predict_image(net, client.load_image_color(b"set/1.png", 0, 0))
    array, count = client.array(net, relative=1)
    client.do_nms_sort(array, count, 2, 0.45)
    names = call("get_labels", c.POINTER(TEXT), b"names/clean.names")
    text = call("detection_to_json", TEXT, array, count, 2, names, c.c_longlong(1), b"set/1.png", client=client)
    (expected,) = json.loads(Path("command.json").read_text(), parse_float=lambda text: round(float(text), 3))
    assert json.loads(text, parse_float=lambda text: round(float(text), 3)) == expected


def signal_handlers():
    """The kernel's masks of the signals that are ignored and caught."""
    return [
        line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(("SigIgn", "SigCgt"))
    ]


def test_map_and_training_are_calls_too():
    assert call("validate_detector_map", FLOAT, *FILES, 0.25, 0.5, 0, 0, None) == 1
    assert call("validate_detector_map", FLOAT, FILES[0], None, None, 0.25, 0.99, 0, 0, c.c_void_p(dn.load())) == 0
    assert call("validate_detector_map", FLOAT, b"absent.data", *FILES[1:], 0.25, 0.5, 0, 0, None) == -1
    edit(MODEL[1], "batch=16", "batch=2")
    edit(MODEL[1], "max_batches=200", "max_batches=2")
    darknet("detector", "train", *MODEL, "-clear")
    expected = Path("out/clean_final.weights").read_bytes()
    Path("out").rename("earlier")
    handlers = signal_handlers()
    call("train_detector", None, *FILES, None, 0, 1, 1, 0, 0.25, 0.5, -1, 0, 0, None, 4)
    assert signal_handlers() == handlers
    assert Path("out/clean_final.weights").read_bytes() == expected


def test_send_json_custom_serves_an_array():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    call("send_json_custom", None, b"0", port, 400_000)
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection, connection.makefile("rb") as stream:
        read_until(stream, b"\r\n\r\n")
        for text in [b'{"a": 1}', b"2"]:
            call("send_json_custom", None, text, port, 400_000)
        call("delete_json_sender", None)
        assert json.load(stream)[-2:] == [{"a": 1}, 2]


def test_the_small_helpers():
    indices, text = (INT * 5)(), c.create_string_buffer(b"a/images/images.jpg", 32)
    call("top_k", None, (FLOAT * 4)(0.1, 0.7, 0.2, 0.7), 4, 5, indices)
    assert indices[:] == [1, 3, 2, 0, -1]
    call("find_replace", None, text, b"images", b"labels", text)
    assert text.value == b"a/labels/images.jpg"
    assert time.monotonic() <= call("get_time_point", c.c_double) / 1e6 <= time.monotonic()
    assert call("what_time_is_it_now", c.c_double) == pytest.approx(time.time(), abs=60)


MANY_LOADS = """
import os, threading
from darknet_clients import CURRENT as dn, PIXEL_BOX

def use():
    net, image = dn.load(), dn.load_image_color(b"images/clean.png", 0, 0)
    worker = threading.Thread(target=dn.detect, args=(net, image))
    worker.start()
    worker.join()
    assert dn.detect(net, image)
    dn.free_image(image)
    dn.free_network_ptr(net)
    assert dn.load(weights="weights/cut-short.weights") is None
    dn.library.init(b"cfg/clean.cfg", b"weights/clean.weights", 0, 1)
    assert dn.library.detect_image(b"images/clean.png", (PIXEL_BOX * 1000)()) == 2

for _ in range(2):
    for _ in range(40):
        use()
    pages = int(open("/proc/self/statm").read().split()[1])
    print(pages * os.sysconf("SC_PAGE_SIZE"), len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")))
"""


def test_many_loads_and_calls_keep_no_memory_files_or_threads():
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests/support")}
    done = subprocess.run([sys.executable, "-c", MANY_LOADS], env=environment, capture_output=True, check=True)
    first, second = np.array(done.stdout.split(), int).reshape(2, 3)
    assert (second - first <= [2 << 20, 0, 1]).all(), (first, second)
