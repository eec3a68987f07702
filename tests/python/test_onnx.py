"""Exported models, through ONNX's own checker and ONNX Runtime."""

import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import PIL.Image
import pytest
from samples import DATA, MESSY, ROOT

import nightglass as ng

SHARED = Path(os.environ.get("NIGHTGLASS_SHARED", ROOT.parent / "shared"))
LAYER_CASES = sorted(case.parent for case in (DATA / "layers").glob("*/case.json"))
# A map of classes is no part of `detect`.
HEAD_CASES = [case for case in LAYER_CASES if (case / "boxes.json").exists() and case.name != "region_tree_map"]
TRAINED = ["yolo-fastest-1.1", "yolo-fastest-1.1-xl", "yolo-lite-voc", "yolo-s-gray", "yoloface-500k-v2"]
# The whole zoo takes minutes.
ZOO = ["yolov2-tiny", "yolov4-tiny", "enet-coco"]
if os.environ.get("NIGHTGLASS_WHOLE_ZOO"):
    ZOO = sorted(cfg.stem for cfg in (SHARED / "reference/zoo").glob("*.cfg"))

pytestmark = pytest.mark.filterwarnings("ignore::nightglass.ModelWarning")
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the shared folder is absent")


@pytest.fixture
def export(tmp_path):
    def checked_session(model, *arguments, **options):
        file = ng.export_onnx(model, tmp_path / "model.onnx", *arguments, **options)
        onnx.checker.check_model(file.path, full_check=True)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(file.path, settings, providers=["CPUExecutionProvider"])
        for told, ports in (file.inputs, session.get_inputs()), (file.outputs, session.get_outputs()):
            assert [(one.name, ["batch", *one.shape[1:]]) for one in told] == [(p.name, p.shape) for p in ports]
        assert file.bytes == file.path.stat().st_size
        file.path.unlink()
        return session

    return checked_session


def run(session, images, image_size=None):
    sizes = {"image_sizes": np.float32([image_size] * len(images))} if image_size else {}
    return session.run(None, {"images": images} | sizes)


def assert_close(got, expected, tolerance=2e-5):
    assert got.shape == expected.shape
    assert np.abs(got - expected).max() <= tolerance * np.abs(expected).max()


def with_others(image):
    """The image in the middle of a batch."""
    return np.concatenate([image[..., ::-1], image, image[..., ::-1, :]])


def name_of(case):
    return case.name


@pytest.mark.parametrize("case", LAYER_CASES, ids=name_of)
def test_heads_are_darknets_outputs(case, export):
    image = np.load(case / "input.npy")
    session = export(case / "model.cfg")
    recorded = json.loads((case / "case.json").read_text())["outputs"]
    for alone, among, output in zip(run(session, image), run(session, with_others(image)), recorded, strict=True):
        assert_close(alone, np.load(case / output["file"]))
        assert_close(among[1:2], np.load(case / output["file"]))


def test_all_layer_cases_are_found():
    assert (len(LAYER_CASES), len(HEAD_CASES)) == (71, 8)


# What the recorded cases leave out. None has weights, and the input is 12x18x24.
ODD_NETWORKS = {
    "identity": "[empty]",
    "short round of channels": "[maxpool]\nmaxpool_depth=1\nout_channels=5",
    "wide padding": "[maxpool]\nsize=3\nstride=2\npadding=4\n[local_avgpool]\nsize=4\nstride=3\npadding=5",
    "shortcut from a third": "[empty]\n[maxpool]\nsize=3\nstride=3\n[route]\nlayers=0,0\n[shortcut]\nfrom=1",
    "shortcut from a ragged part": "[empty]\n[maxpool]\nsize=5\nstride=5\n[route]\nlayers=0\n[shortcut]\nfrom=1",
    "shortcut from a ragged multiple": "[route]\nlayers=0\n[maxpool]\nsize=5\nstride=5\n[shortcut]\nfrom=1",
    "ragged downsample": "[upsample]\nstride=-5\nscale=0.5",
    "reorg by three": "[upsample]\nstride=1\n[route]\nlayers=-1,-1,-1\n[reorg]\nstride=3",
    "weak objects": "[region]\nclasses=1\nnum=2\nanchors=1,2,3,1\nclassfix=-1",
    "region without softmax": "[region]\nclasses=7\nnum=1\nanchors=3,2",
    "same head twice": "[yolo]\nclasses=1\nnum=2\nanchors=4,3,2,6\n[yolo]\nclasses=1\nnum=2\nanchors=5,7,9,2",
}


def odd_network(name, folder):
    (folder / "odd.cfg").write_text(f"[net]\nchannels=12\nheight=18\nwidth=24\n[empty]\n{ODD_NETWORKS[name]}\n")
    return folder / "odd.cfg"


@pytest.mark.parametrize("name", ODD_NETWORKS)
def test_odd_networks_agree_with_the_reference_device(name, export, tmp_path):
    cfg = odd_network(name, tmp_path)
    images = np.random.default_rng(1).normal(size=(2, 12, 18, 24)).astype(np.float32)
    for got, expected in zip(run(export(cfg), images), ng.load(cfg, device="reference").forward(images), strict=True):
        assert_close(got, expected)


def recorded_rows(candidates):
    """Score, class, left, top, width, height."""
    return [
        [score, int(class_id), x - width / 2, y - height / 2, width, height]
        for candidate in candidates
        for x, y, width, height in [candidate["box"]]
        for class_id, score in candidate["scores"].items()
    ]


def rows_of(outputs, image):
    boxes, scores, class_ids, counts = (output[image] for output in outputs)
    rows = np.column_stack([scores, class_ids, boxes])
    assert not rows[counts:].any()
    assert (np.diff(scores) <= 0).all()
    return rows[:counts]


def assert_same_rows(got, expected):
    """In any order, since scores may be closer than the tolerance."""
    assert len(got) == len(expected) > 0
    same = np.isclose(np.array(got)[:, None], np.array(expected)[None], rtol=1e-4, atol=1e-4).all(axis=2)
    assert same.any(axis=0).all()
    assert same.any(axis=1).all()


def recorded_boxes(case):
    return json.loads((case / "boxes.json").read_text())


@pytest.mark.parametrize("case", HEAD_CASES, ids=name_of)
def test_boxes_are_darknets_before_suppression(case, export):
    recorded = recorded_boxes(case)
    image = np.load(case / "input.npy")
    boxes, scores, objectness = (output[1] for output in run(export(case / "model.cfg", "boxes"), with_others(image)))
    if recorded["letterbox"]:
        source, network = np.array([recorded["image_width"], recorded["image_height"]]), image.shape[:1:-1]
        scale = network / np.minimum(network, source * network[::-1] // source[::-1])
        boxes = np.column_stack([(boxes[:, :2] - 0.5) * scale + 0.5, boxes[:, 2:] * scale])
    passing = scores > recorded["threshold"]
    if "tree" in case.name:
        passing &= objectness[:, None] > recorded["threshold"]
    got = [[scores[slot, class_id], class_id, *boxes[slot]] for slot, class_id in np.argwhere(passing)]
    assert np.array(got) == pytest.approx(np.array(recorded_rows(recorded["before_nms"])), rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("case", HEAD_CASES, ids=name_of)
def test_nms_leaves_darknets_boxes(case, export):
    recorded = recorded_boxes(case)
    letterbox = bool(recorded["letterbox"])
    options = {"threshold": recorded["threshold"], "nms": recorded["nms_threshold"], "letterbox": letterbox}
    session = export(case / "model.cfg", "nms", max_detections=1000, **options)
    image_size = (recorded["image_width"], recorded["image_height"]) if letterbox else None
    outputs = run(session, with_others(np.load(case / "input.npy")), image_size)
    assert_same_rows(rows_of(outputs, 1), recorded_rows(recorded["after_nms"]))


def network_input(pixels, shape, letterbox=False):
    """Darknet's resize, from height x width x channels bytes."""
    network, source = np.array(shape[1:]), np.array(pixels.shape[:2])
    fitted = np.minimum(network, source * network[::-1] // source[::-1]) if letterbox else network
    planes = pixels.reshape(*source, -1).transpose(2, 0, 1) / np.float32(255)
    for old, new in zip(source, fitted, strict=True):
        at = np.arange(new, dtype=np.float32) * (np.float32(old - 1) / np.float32(new - 1))
        low = at.astype(int)
        share = (at - low)[:, None]
        planes = (planes[:, low] * (1 - share) + planes[:, np.minimum(low + 1, old - 1)] * share).swapaxes(1, 2)
    image = np.full((1, *shape), 0.5, np.float32)
    top, left = (network - fitted) // 2
    image[0, :, top : top + fitted[0], left : left + fitted[1]] = planes
    return image


def detected_rows(found, pixels):
    return np.column_stack([found.scores, found.class_ids, found.boxes / np.tile(pixels.shape[1::-1], 2)])


def assert_gives_the_boxes_of_detect(export, model, pictures, letterbox=False, **options):
    loaded = ng.load(model, device="cpu", threads=1)
    shape = loaded.info.input
    pictures = [np.asarray(PIL.Image.open(path).convert("RGB" if shape.channels == 3 else "L")) for path in pictures]
    feed = {"images": np.concatenate([network_input(pixels, shape, letterbox) for pixels in pictures])}
    if letterbox:
        feed["image_sizes"] = np.float32([pixels.shape[1::-1] for pixels in pictures])
    outputs = export(model, "nms", letterbox=letterbox, max_detections=2000, **options).run(None, feed)
    found = loaded.detect(pictures, letterbox=letterbox, **options)
    assert outputs[3].tolist() == list(map(len, found))
    assert any(found)
    for i in np.flatnonzero(outputs[3]):
        assert_same_rows(rows_of(outputs, i), detected_rows(found[i], pictures[i]))


@pytest.mark.parametrize("options", [{}, {"letterbox": True}, {"nms": 0}, {"nms": 1}, {"threshold": 0.05, "nms": 0.2}])
def test_the_demo_gives_the_boxes_of_detect(options, export):
    pictures = [ROOT / "models/demo/demo.jpg", MESSY / "images/clean.png"]
    assert_gives_the_boxes_of_detect(export, "demo", pictures, **options)


@needs_shared
@pytest.mark.parametrize("letterbox", [False, True])
@pytest.mark.parametrize("name", TRAINED)
def test_trained_models_give_the_boxes_of_detect(name, letterbox, export):
    pictures = [SHARED / "data/photos" / photo for photo in ["dog.png", "person.png", "faces.jpg", "giraffe.jpg"]]
    assert_gives_the_boxes_of_detect(export, SHARED / "data/models" / name, pictures, letterbox)


@pytest.mark.parametrize("name", ["weak objects", "region without softmax", "same head twice"])
@pytest.mark.parametrize("values", ["random", "tied"])
def test_odd_heads_give_the_list_of_detect_in_its_order(name, values, export, tmp_path):
    cfg = odd_network(name, tmp_path)
    pixels = np.random.default_rng(2).uniform(-0.5, 2, (18, 24, 12)).astype(np.float32)
    if values == "tied":
        pixels[:] = 1
    expected = detected_rows(ng.load(cfg, device="reference").detect(pixels), pixels)
    outputs = run(export(cfg, "nms", max_detections=40), pixels.transpose(2, 0, 1)[None])
    assert rows_of(outputs, 0) == pytest.approx(expected[:40], abs=1e-4)


def test_too_many_candidates_only_shorten_the_list(export, tmp_path):
    cfg, size = odd_network("same head twice", tmp_path), (48, 36)
    pixels = np.random.default_rng(3).uniform(0, 1, (36, 48, 12)).astype(np.float32)
    model = ng.load(cfg, device="reference", size=size)
    assert len(model.detect(pixels, nms=0)) > 3840
    expected = detected_rows(model.detect(pixels, nms=0.05), pixels)
    got = rows_of(run(export(cfg, "nms", size=size, nms=0.05), pixels.transpose(2, 0, 1)[None]), 0)
    assert_same_rows(got, expected[: len(got)])


def test_an_image_without_objects_has_no_rows(export):
    session = export("demo", "nms", threshold=1)
    assert len(rows_of(run(session, np.zeros((1, *session.get_inputs()[0].shape[1:]), np.float32)), 0)) == 0


@needs_shared
@pytest.mark.parametrize("name", ZOO)
def test_published_networks_give_darknets_outputs(name, export, tmp_path, record_property):
    cfg, weights, image = SHARED / f"reference/zoo/{name}.cfg", tmp_path / "seeded.weights", tmp_path / "input.npy"
    recorded = json.loads(cfg.with_suffix(".json").read_text())
    size = recorded["width"], recorded["height"]
    seeding = ["--seed", str(recorded["seed"]), "--size", "{}x{}".format(*size), "--input", image]
    subprocess.run([sys.executable, SHARED / "tools/seeded_weights.py", cfg, weights, *seeding], check=True)
    outputs = run(export(cfg, weights=weights, size=size), np.load(image))
    weights.unlink()
    errors = []
    # Of a classifier, the input of its softmax is recorded too.
    for got, expected in zip(outputs, recorded["outputs"][-len(outputs) :], strict=True):
        assert list(got.shape) == expected["shape"]
        errors.append(np.abs(got.ravel()[:: expected["stride"]] - expected["values"]).max() / expected["max_abs"])
    record_property("error", max(errors))
    assert max(errors) <= 1e-4


def test_the_file_is_plain_onnx_and_describes_itself(tmp_path):
    names = ['a "disc"\\', "caf\xe9\tcr\xe8me"]
    (tmp_path / "odd.names").write_bytes("\n".join(names).encode("latin-1"))
    files = {"weights": MESSY / "weights/clean.weights", "names": tmp_path / "odd.names"}
    file = ng.export_onnx(MESSY / "cfg/clean.cfg", tmp_path / "x.onnx", "nms", letterbox=True, threshold=0.3, **files)
    model = onnx.load(file.path)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 13)]
    assert "BatchNormalization" not in {node.op_type for node in model.graph.node}
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert json.loads(metadata.pop("names")) == names
    assert json.loads(metadata.pop("anchors")) == [[[12, 16], [16, 22], [22, 28]]]
    assert metadata == {
        "format_version": "1",
        "outputs": "nms",
        "color": "rgb",
        "pixel_range": "[0, 1]",
        "resize": "bilinear_align_corners",
        "fit": "letterbox",
        "letterbox_fill": "0.5",
        "nms_distance_power": "0",
        "threshold": "0.3",
        "nms": "0.45",
    }


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"outputs": "all"}, "outputs is 'all'"),
        ({"threshold": 25}, "For 25%, give 0.25"),
        ({"nms": float("nan")}, "nms is nan"),
        ({"max_detections": 3841}, "expected 1 to 3840"),
        ({"size": 416}, "width, height"),
    ],
)
def test_wrong_options_are_named(options, words, tmp_path):
    with pytest.raises(ng.ArgumentError, match=words):
        ng.export_onnx("demo", tmp_path / "x.onnx", **options)
    assert list(tmp_path.iterdir()) == []


def test_doubts_about_the_files_are_warnings(tmp_path):
    (tmp_path / "net.cfg").write_text("[net]\nchannels=3\nheight=4\nwidth=4\n[maxpool]\nstrid=2\n")
    with warnings.catch_warnings(), pytest.raises(ng.ModelWarning, match="strid"):  # noqa: PT012
        warnings.simplefilter("error")
        ng.export_onnx(tmp_path / "net.cfg", tmp_path / "x.onnx")
