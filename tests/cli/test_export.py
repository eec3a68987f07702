"""The command's side of `export`. tests/python/test_onnx.py runs what it writes."""

import shutil
import struct

import onnx
import pytest
from command import DATA, MESSY, PICTURE, detect, model, nightglass

HEAD_CASES = sorted(boxes.parent.name for boxes in (DATA / "layers").glob("*/boxes.json"))
ODD_CASES = ["implicit", "local", "maxpool_depth", "shortcut_strided", "softmax_tree"]


def export(*arguments, status=0, **files):
    return nightglass("export", *model(**files)[:-2], *arguments, status=status)


def test_the_report_says_what_the_file_takes_and_gives(tmp_path):
    path = tmp_path / "new/folder/shapes.onnx"
    options = ["--outputs", "nms", "--size", "96x64", "--letterbox", "--max-detections", 7, "--threshold", 0.5]
    report = export("--output", path, *options, "--nms", 0.75, "--json").only
    assert (report["path"], report["bytes"], report["opset"]) == (str(path), path.stat().st_size, 13)
    assert [tuple(tensor.values()) for tensor in report["inputs"] + report["outputs"]] == [
        ("images", "float32", [-1, 3, 64, 96]),
        ("image_sizes", "float32", [-1, 2]),
        ("boxes", "float32", [-1, 7, 4]),
        ("scores", "float32", [-1, 7]),
        ("class_ids", "int32", [-1, 7]),
        ("counts", "int32", [-1]),
    ]
    metadata = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    assert (metadata["threshold"], metadata["nms"]) == ("0.5", "0.75")


def test_heads_are_the_default_and_the_file_repeats(tmp_path):
    assert "output_0" in nightglass("export", "demo", "--output", tmp_path / "a.onnx").out
    nightglass("export", "demo", "--output", tmp_path / "b.onnx", "--outputs", "heads")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


@pytest.mark.parametrize("case", HEAD_CASES + ODD_CASES)
def test_what_needs_tables_passes_the_checker(case, tmp_path):
    """Also under the sanitizers, which the package's tests do without."""
    outputs = "nms" if case in HEAD_CASES else "heads"
    nightglass("export", DATA / "layers" / case / "model.cfg", "--output", tmp_path / "x.onnx", "--outputs", outputs)
    onnx.checker.check_model(tmp_path / "x.onnx", full_check=True)


@pytest.mark.parametrize(
    ("kind", "file"),
    [
        ("cfg", "typo-section.cfg"),
        ("weights", "cut-short.weights"),
        ("weights", "nan.weights"),
        ("names", "too-few.names"),
    ],
)
def test_a_bad_model_is_refused_as_by_detect_and_leaves_the_earlier_file(kind, file, tmp_path):
    (tmp_path / "x.onnx").write_text("earlier")
    refusal = export("--output", tmp_path / "x.onnx", status=1, **{kind: file}).err
    assert file in refusal
    assert refusal == detect(PICTURE, status=1, **{kind: file}).err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("kind", ["cfg", "weights", "names"])
def test_the_models_own_files_are_not_replaced(kind, tmp_path):
    original = MESSY / kind / f"clean.{kind}"
    copy = shutil.copy(original, tmp_path / original.name)
    (tmp_path / "link.onnx").symlink_to(copy)
    assert "is an input" in export("--output", tmp_path / "link.onnx", status=2, **{kind: copy}).err
    assert copy.read_bytes() == original.read_bytes()


def test_a_folder_is_no_output(tmp_path):
    assert "cannot be written" in export("--output", tmp_path, status=1).err
    assert "expected a file" in export("--output", f"{tmp_path}/", status=2).err


@pytest.mark.parametrize("outputs", ["boxes", "nms"])
def test_a_classifier_has_no_boxes(outputs, tmp_path):
    cfg = DATA / "layers/softmax_cost/model.cfg"
    result = nightglass("export", cfg, "--output", tmp_path / "x.onnx", "--outputs", outputs, status=2)
    assert "no detection layer" in result.err


def test_unknown_outputs_are_wrong_usage(tmp_path):
    assert "heads, boxes or nms" in export("--output", tmp_path / "x.onnx", "--outputs", "all", status=2).err


def test_a_model_beyond_the_limit_of_the_format_is_refused(tmp_path):
    inputs, outputs = 2**15, 2**14
    (tmp_path / "big.cfg").write_text(f"[net]\nchannels={inputs}\nheight=1\nwidth=1\n[connected]\noutput={outputs}\n")
    with (tmp_path / "big.weights").open("wb") as weights:
        weights.write(struct.pack("<iiiq", 0, 2, 5, 0))
        weights.truncate(20 + 4 * (inputs + 1) * outputs)  # a hole, which takes no room
    result = nightglass("export", tmp_path / "big.cfg", "--output", tmp_path / "x.onnx", status=1)
    assert "big.cfg" in result.err
    assert "2147483647" in result.err
