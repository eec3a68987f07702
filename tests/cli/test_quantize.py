"""`quantize`, the calibration file, and int8 in the other commands."""

import shutil
import struct
from pathlib import Path

import onnx
import pytest
from command import CLEAN, DATA, MESSY, PICTURE, assert_found, nightglass


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    folder = shutil.copytree(DATA / "shapes", tmp_path_factory.mktemp("int8") / "shapes")
    report = nightglass("quantize", folder, PICTURE, MESSY / "images/exif-3.jpg", "--json")
    assert "Finding the ranges" in report.err
    assert report.only["path"] == str(folder / "shapes.calibration")
    assert report.only["images"] == 2
    assert report.only["int8_share"] > 0.5
    return folder


@pytest.fixture
def folder(calibrated, tmp_path):
    return shutil.copytree(calibrated, tmp_path / "shapes")


def detect(model, *arguments, status=0):
    return nightglass("detect", model, PICTURE, "--json", *arguments, status=status)


def refusal(model, *arguments):
    return detect(model, "--precision", "int8", *arguments, status=1).err


def test_the_calibration_is_found_beside_the_weights_and_only_for_int8(calibrated):
    in_int8, in_float = (detect(calibrated, "--device", "cpu", *more) for more in (["--precision", "int8"], []))
    assert ", int8" in in_int8.err
    assert ", fp32" in in_float.err
    assert_found(in_int8.only, CLEAN, pixels=2, confidence=0.03)
    assert in_int8.only != in_float.only


def test_naming_a_calibration_asks_for_int8(calibrated):
    named = ["--calibration", calibrated / "shapes.calibration"]
    assert detect(DATA / "shapes", *named).only == detect(calibrated, "--precision", "INT8").only
    assert "only for int8" in detect(DATA / "shapes", *named, "--precision", "fp32", status=2).err


def test_int8_without_a_calibration_gives_the_remedy(tmp_path):
    for command in ["detect", DATA / "shapes", PICTURE], ["export", DATA / "shapes", "--output", tmp_path / "a.onnx"]:
        error = nightglass(*command, "--precision", "int8", status=1).err
        assert "shapes.calibration" in error
        assert "nightglass quantize" in error
    assert not list(tmp_path.iterdir())


def test_a_calibration_of_other_weights_is_refused(folder):
    weights = folder / "shapes.weights"
    weights.write_bytes(weights.read_bytes()[:-4] + struct.pack("<f", 0.125))
    assert f"{folder / 'shapes.calibration'}: was made for other weights than {weights}" in refusal(folder)


def test_a_calibration_of_another_network_is_refused(folder):
    assert "another network than demo.cfg" in refusal("demo", "--calibration", folder / "shapes.calibration")
    cfg = folder / "shapes.cfg"
    cfg.write_text(cfg.read_text().replace("leaky", "relu", 1))
    assert "shapes.calibration: was made for another network" in refusal(folder)


def test_comments_and_another_size_keep_a_calibration_valid(folder):
    cfg = folder / "shapes.cfg"
    cfg.write_text("# A note\n" + cfg.read_text())
    assert ", int8" in detect(folder, "--precision", "int8", "--size", 128).err


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda whole: whole[:-9], "damaged or cut short"),
        (lambda whole: whole[:5], "damaged or cut short"),
        (lambda whole: whole + b"\n", "damaged or cut short"),
        (lambda whole: whole[:90] + bytes([whole[90] ^ 1]) + whole[91:], "damaged or cut short"),
        (lambda whole: whole[:8] + b"\2" + whole[9:], "has format version 2; expected 1"),
        (lambda whole: b"", "empty"),
        (lambda whole: b"TRT-8601-EntropyCalibration2\n", "is not a calibration file"),
        (lambda whole: PICTURE.read_bytes(), "is an image"),
    ],
)
def test_a_damaged_calibration_is_refused_by_name(folder, damage, message):
    path = folder / "shapes.calibration"
    path.write_bytes(damage(path.read_bytes()))
    error = refusal(folder)
    assert f"{path}: " in error
    assert message in error


def test_the_file_repeats_whatever_the_threads(folder):
    before = (folder / "shapes.calibration").read_bytes()
    nightglass("quantize", folder, PICTURE, MESSY / "images/exif-3.jpg", "--threads", 3)
    assert (folder / "shapes.calibration").read_bytes() == before


def test_the_output_is_never_an_input(folder):
    picture = Path(shutil.copy(PICTURE, folder))
    for output in picture, folder / "shapes.weights", folder / "shapes.cfg", folder / "shapes.names":
        before = output.read_bytes()
        assert output.name in nightglass("quantize", folder, folder, "--output", output, status=2).err
        assert output.read_bytes() == before
    nightglass("export", folder, "--precision", "int8", "--output", folder / "shapes.calibration", status=2)


def test_bad_pictures_are_named_and_leave_the_old_file(folder):
    before = (folder / "shapes.calibration").read_bytes()
    (blank := folder / "blank.ppm").write_bytes(b"P6 4 4 255\n" + bytes(48))
    broken = MESSY / "images/web-page.jpg"
    assert "absent.jpg" in nightglass("quantize", folder, PICTURE, "absent.jpg", status=1).err
    assert broken.name in nightglass("quantize", folder, broken, status=1).err
    assert "blank" in nightglass("quantize", folder, blank, status=1).err
    assert "expected pictures" in nightglass("quantize", folder, status=2).err
    assert (folder / "shapes.calibration").read_bytes() == before

    done = nightglass("quantize", folder, broken, PICTURE, blank, "--json")
    assert done.only["images"] == 1
    assert f"warning: {broken}" in done.err


def test_labels_add_the_map_before_and_after(folder):
    options = ["--data", "data/clean.data", "--json"]
    report = nightglass("quantize", folder, PICTURE, *options, cwd=MESSY).only
    for key, precision in ("map_before", "fp32"), ("map_after", "int8"):
        found = nightglass(
            "eval", "data/clean.data", folder, "--device", "cpu", "--precision", precision, "--json", cwd=MESSY
        )
        assert report[key] == found.only["map"] == 1


def test_layers_stay_in_float_to_meet_the_tolerance(folder):
    loose = nightglass("quantize", folder, PICTURE, "--tolerance", 1, "--json").only
    assert (loose["float_layers"], loose["int8_share"]) == ([], 1)
    tight = nightglass("quantize", folder, PICTURE, "--tolerance", 0.6 * loose["error"], "--json").only
    assert 0 < tight["error"] <= 0.6 * loose["error"]
    assert tight["float_layers"]
    assert sorted(tight["float_layers"] + tight["int8_layers"]) == loose["int8_layers"]
    assert nightglass("info", folder, "--precision", "int8", "--json").only["int8_share"] == tight["int8_share"]


def test_bench_and_info_make_up_a_calibration_and_say_so(tmp_path):
    cfg = shutil.copy(DATA / "shapes/shapes.cfg", tmp_path)
    bench = nightglass("bench", cfg, "--precision", "int8", "--runs", 1, "--json")
    assert (bench.only["precision"], bench.only["made_up_calibration"]) == ("int8", True)
    assert "made-up" in bench.err
    assert "made-up" in nightglass("info", cfg, "--precision", "int8").out


def test_bench_and_doctor_say_what_int8_would_gain():
    report = nightglass("bench", DATA / "shapes", "--device", "cpu", "--runs", 1, "--json").only
    gain = report["gains"][-1]
    assert gain["precision"] == "int8"
    assert gain["speedup"] == pytest.approx(report["network_ms"] / gain["network_ms"], rel=1e-3)
    assert "nightglass quantize" in nightglass("doctor").out


def test_export_writes_int8_weights(calibrated, tmp_path):
    nightglass("export", calibrated, "--precision", "int8", "--output", tmp_path / "a.onnx")
    graph = onnx.load(tmp_path / "a.onnx").graph
    assert {"QuantizeLinear", "DequantizeLinear"} <= {node.op_type for node in graph.node}
    assert any(tensor.data_type == onnx.TensorProto.INT8 and len(tensor.dims) == 4 for tensor in graph.initializer)
    error = nightglass("export", calibrated, "--precision", "bf16", "--output", tmp_path / "b.onnx", status=2).err
    assert "fp32 or int8" in error
