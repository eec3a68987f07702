"""The calls of libdarknet.so, one thread at a time."""

import ctypes as c
import json
import math
from pathlib import Path

import numpy as np
import pytest
from darknet_clients import CURRENT, FLOATS, IMAGE, INT, JUNE_2020, PIXEL_BOX, PJREDDIE, pixels, read
from darknet_command import ROOT, edit
from PIL import Image

LAYERS = ROOT / "tests/data/layers"
HEADS = sorted(path.parent.name for path in LAYERS.glob("*/boxes.json"))
each_client = pytest.mark.parametrize("client", [CURRENT, JUNE_2020, PJREDDIE], ids=["current", "2020", "pjreddie"])
dn = CURRENT


def run_case(client, name):
    case = LAYERS / name
    net = client.load(case / "model.cfg", case / "model.weights")
    inputs = np.load(case / "input.npy")
    return net, client.network_predict_ptr(net, inputs.ctypes.data_as(FLOATS))


def assert_boxes(found, recorded):
    assert len(found) == len(recorded)
    for one, wanted in zip(found, recorded, strict=True):
        assert one.box == pytest.approx(wanted["box"], rel=1e-4, abs=1e-4)
        assert one.scores == pytest.approx({int(k): score for k, score in wanted["scores"].items()}, abs=1e-4)


@pytest.mark.parametrize("client", [CURRENT, JUNE_2020], ids=["current", "2020"])
@pytest.mark.parametrize("name", HEADS)
def test_every_kind_of_head_gives_the_recorded_boxes(client, name):
    recorded = json.loads((LAYERS / name / "boxes.json").read_text())
    net, _ = run_case(client, name)
    how = {"size": (recorded["image_width"], recorded["image_height"]), "threshold": recorded["threshold"]}
    how |= {"letter": recorded["letterbox"], "relative": 1, "nms": recorded["nms_threshold"]}
    if recorded["use_map"]:
        how["class_map"] = (INT * 200)(*map(int, (LAYERS / name / "classes.map").read_text().split()))
    assert_boxes(client.boxes(net, **how), recorded["before_nms"])
    for key, suppress in [("after_nms", client.do_nms_sort), ("after_objectness_nms", client.do_nms_obj)]:
        if key in recorded and (key != "after_nms" or recorded["nms_kind"] == "default"):
            found = sorted(client.boxes(net, suppress, **how), key=lambda one: one.box)
            assert_boxes(found, sorted(recorded[key], key=lambda one: one["box"]))
    client.free_network_ptr(net)


def test_a_region_head_gives_every_slot_with_its_best_class():
    array, count = dn.array(run_case(dn, "region")[0], threshold=0.15)
    output = np.load(LAYERS / "region/expected.npy")[0]
    assert count == output.size // (5 + array[0].classes)
    for one in array[:count]:
        scores = one.prob[: one.classes]
        assert (one.objectness, one.best) == (1, scores.index(max(scores)) if max(scores) > 0 else -1)

    array, count = PJREDDIE.array(run_case(PJREDDIE, "region")[0], threshold=0.5)
    objectness = output[4 :: 5 + array[0].classes].transpose(1, 2, 0).ravel()
    assert [one.objectness for one in array[:count]] == pytest.approx(objectness * (objectness > 0.5), abs=1e-5)


def test_a_gaussian_head_gives_the_uncertainties_that_its_scores_have():
    array, count = dn.array(run_case(dn, "gaussian_yolo")[0], threshold=0.1)
    output = np.load(LAYERS / "gaussian_yolo/expected.npy")[0]
    fields = 9 + array[0].classes
    slots = output.transpose(1, 2, 0).reshape(-1, fields)
    assert np.array([one.uc[:4] for one in array[:count]]) == pytest.approx(slots[slots[:, 8] > 0.1, 1:8:2], abs=1e-5)
    dn.free_detections(array, count)


@each_client
def test_a_classifier_is_read_through_the_returned_pointer(client):
    expected = np.load(LAYERS / "softmax_cost/expected.npy").ravel()
    assert run_case(client, "softmax_cost")[1][: expected.size] == pytest.approx(expected, abs=1e-6)


def test_a_file_gives_darknets_boxes_in_its_order():
    net = dn.load_network(b"cfg/clean.cfg", b"weights/clean.weights", 0)
    assert (dn.network_width(net), dn.network_height(net)) == (64, 64)
    disc, square = dn.detect(net, dn.load_image_color(b"images/clean.png", 0, 0))
    assert disc.box == pytest.approx([99.594, 55.129, 34.213, 34.245], abs=0.002)
    assert (disc.scores, square.scores) == (
        pytest.approx({1: 0.999808}, abs=1e-5),
        pytest.approx({0: 0.996161}, abs=1e-5),
    )


def test_all_ways_to_letterbox_agree_and_pjreddies_library_needs_no_asking():
    image = dn.load_image_color(b"images/clean.png", 0, 0)
    net = dn.load()
    dn.network_predict_image_letterbox(net, image)
    undone, on_canvas = dn.boxes(net, letter=1), dn.boxes(net, letter=0)
    assert undone[0].box[3] == pytest.approx(on_canvas[0].box[3] * 128 / 96)
    dn.network_predict_image(net, dn.letterbox_image(image, 64, 64))
    assert [one.box for one in dn.boxes(net, letter=1)] == [pytest.approx(one.box, abs=1e-3) for one in undone]
    net = PJREDDIE.load()
    PJREDDIE.network_predict_image(net, image)
    assert PJREDDIE.boxes(net) == undone


def test_images_are_planar_fractions():
    rgb = np.asarray(Image.open("images/clean.png").convert("RGB"))
    planar = rgb.transpose(2, 0, 1) / np.float32(255)
    image = dn.make_image(128, 96, 3)
    assert not pixels(image).any()
    dn.copy_image_from_bytes(image, rgb.tobytes())
    assert np.array_equal(pixels(image), planar)
    dn.rgbgr_image(image)
    assert np.array_equal(pixels(image), planar[::-1])
    dn.free_image(image)
    for name in [b"clean.png", b"rgb16.png", b"alpha.png"]:
        assert pixels(dn.load_image_color(b"images/" + name, 0, 0)) == pytest.approx(planar, abs=1e-6)
    grey, same = (dn.load_image_color(b"images/" + name, 0, 0) for name in [b"gray.png", b"gray-as-rgb.png"])
    assert np.array_equal(pixels(grey), pixels(same))


def test_resizing_gives_darknets_pixels():
    recorded = [*LAYERS.glob("preprocess/*_resize_*.npy"), *LAYERS.glob("preprocess/*_letterbox_*.npy")]
    assert recorded
    for path in recorded:
        name, method, size = path.stem.rsplit("_", 2)
        source = next(file for file in path.parent.glob(f"{name}.*"))
        width, height = map(int, size.split("x"))
        image = dn.load_image_color(bytes(source), *((width, height) if method == "resize" else (0, 0)))
        fitted = image if method == "resize" else dn.letterbox_image(image, width, height)
        assert abs(pixels(fitted) - np.load(path)).max() < 1e-5


@pytest.mark.parametrize("client", [CURRENT, JUNE_2020], ids=["current", "2020"])
def test_a_batch_gives_each_image_its_own_boxes_whatever_came_before(client):
    net = client.load(batch=3)
    images = [client.load_image_color(f"set/{i}.png".encode(), 64, 64) for i in range(3)]
    alone, outputs = [], []
    for image in images:
        outputs += client.network_predict_image(net, image)[: 21 * 8 * 8]
        alone.append(client.boxes(net))
    batch = np.stack([pixels(image) for image in images])
    inputs = IMAGE(0, 0, 0, batch.ctypes.data_as(FLOATS))
    lists = client.network_predict_batch(net, inputs, 3, 128, 96, 0.25, 0.5, None, 0, 0)
    assert [read(one.array, one.count) for one in lists[:3]] == alone
    client.free_batch_detections(lists, 3)
    assert client.boxes(net) == alone[0]
    assert client.network_predict_ptr(net, inputs.data)[: len(outputs)] == outputs


def test_metadata_has_a_name_for_each_class_and_can_be_freed():
    edit("data/clean.data", "classes=2", "classes=3")
    metadata = dn.get_metadata(b"data/clean.data")
    assert metadata.names[: metadata.classes] == [b"red square", b"blue disc", b"2"]
    dn.free_ptrs(metadata.names, metadata.classes)


def test_make_network_boxes_gives_an_unfilled_array():
    net, count = dn.load(), INT()
    dn.network_predict_image(net, dn.load_image_color(b"images/clean.png", 0, 0))
    array = dn.make_network_boxes(net, 0.25, count)
    assert count.value == dn.array(net)[1] > 0
    assert (array[0].box[:], array[0].prob[:2]) == ([0] * 4, [0] * 2)
    dn.free_detections(array, count)


@each_client
def test_a_failure_is_a_message_and_an_empty_result(client, capfd):
    def said(words):
        return words in capfd.readouterr().err

    assert (client.load("absent.cfg"), said("absent.cfg")) == (None, True)
    assert (client.load(weights="weights/nan.weights"), said("NaN")) == (None, True)
    assert (client.load_network(None, None, 0), said("is null")) == (None, True)
    assert (client.network_width(None), said("failed to load")) == (0, True)
    assert (client.get_metadata(b"absent.data").classes, said("absent.data")) == (0, True)
    assert (bool(client.make_image(-1, 5, 3).data), said("negative")) == (False, True)
    unread = client.load_image_color(b"images/web-page.jpg", 0, 0)
    assert (pixels(unread).shape, pixels(unread).any(), said("web page")) == ((3, 10, 10), False, True)

    net, image = client.load(), client.load_image_color(b"images/clean.png", 0, 0)
    assert (client.boxes(net), said("not made a prediction")) == ([], True)
    assert client.detect(net, image)
    assert (client.detect(net, IMAGE()), said("last prediction failed")) == ([], True)
    assert client.detect(net, image)
    client.free_network_ptr(net)
    client.free_network_ptr(net)
    assert (client.detect(net, image), said("has been freed")) == ([], True)


def test_weights_that_were_searched_for_are_named(capfd):
    Path("cfg/clean.weights").write_bytes(Path("weights/clean.weights").read_bytes())
    dn.free_network_ptr(dn.load_network(b"cfg/clean.cfg", None, 0))
    assert "cfg/clean.weights on " in capfd.readouterr().err


def test_the_device_comes_from_the_environment(monkeypatch, capfd):
    monkeypatch.setenv("NIGHTGLASS_DEVICE", "reference")
    assert dn.load()
    assert "on reference" in capfd.readouterr().err
    monkeypatch.setenv("NIGHTGLASS_DEVICE", "abacus")
    assert dn.load() is None


def test_the_detector_of_the_c_sharp_wrappers():
    library, boxes = dn.library, (PIXEL_BOX * 1000)()
    assert c.sizeof(boxes) == 44000
    assert library.init(b"cfg/clean.cfg", b"weights/clean.weights", 0) == 1
    file = Path("images/clean.png").read_bytes()
    for detect in [
        lambda: library.detect_image(b"images/clean.png", boxes),
        lambda: library.detect_mat(file, c.c_size_t(len(file)), boxes),
    ]:
        c.memset(boxes, 255, c.sizeof(boxes))
        assert detect() == 2
        assert [(one.box[:], one.ids[:]) for one in boxes[:2]] == [
            ([82, 38, 34, 34], [1, 0, 0]),
            ([11, 49, 29, 29], [0, 0, 0]),
        ]
        assert boxes[1].prob == pytest.approx(0.996161, abs=1e-5)
        assert math.isnan(boxes[0].position[2])
    assert library.detect_image(b"absent.png", boxes) == -1
    assert library.init(b"absent.cfg", b"", 0, 1) == -1
    assert library.dispose() == 1
    assert library.detect_image(b"images/clean.png", boxes) == -1


def test_the_container_is_not_overrun():
    Path("many.cfg").write_text(
        "[net]\nwidth=40\nheight=40\nchannels=3\n[convolutional]\nfilters=6\nactivation=linear\n"
        "[yolo]\nclasses=1\nnum=1\nanchors=1,1\n"
    )
    Path("many.weights").write_bytes(np.array([0, 2, 5, 0, 0] + [0] * 24, np.int32).tobytes())
    boxes = (PIXEL_BOX * 1001)()
    assert dn.library.init(b"many.cfg", b"many.weights", 0, 1) == 1
    assert dn.library.detect_image(b"images/clean.png", boxes) == 1600
    assert (boxes[999].prob, boxes[1000].prob) == (0.25, 0)
