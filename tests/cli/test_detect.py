import contextlib
import json
import os
import pty
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command import BINARY, CLEAN, ENVIRONMENT, MESSY, PICTURE, assert_found, detect, model, nightglass
from PIL import Image, ImageOps


def copy_picture(*paths):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(PICTURE, path)


def pixels(path):
    return np.asarray(Image.open(path).convert("RGB"), dtype=int)


def test_the_demo_needs_no_file(tmp_path):
    result = nightglass("detect", "demo", "--device", "cpu", "--draw", "out", cwd=tmp_path)
    assert re.match(r"demo.jpg: \d+x\d+, \d+ detections\n  \w.* \d+\.\d%  left", result.out)
    assert {"RBC", "WBC", "Platelets"} <= set(result.out.split())
    assert re.search("on cpu .*fp32", result.err)
    assert "out/demo.jpg" in result.err
    assert Image.open(tmp_path / "out/demo.jpg").format == "JPEG"


def test_json_has_the_documented_form():
    result = detect(PICTURE)
    assert list(result.only) == ["source", "width", "height", "detections"]
    assert list(result.only["detections"][0]) == ["class_id", "name", "score", "box"]
    scores = [one["score"] for one in result.only["detections"]]
    assert scores == sorted(scores, reverse=True)
    for number in (text for one in json.loads(result.out, parse_float=str)["detections"] for text in one["box"]):
        assert len(number) == len(str(np.float32(number)))


def test_thresholds_and_resizing_take_effect():
    def found(*options):
        return detect(PICTURE, *options).only["detections"]

    assert found("--threshold", 1) == []
    assert len(found("--threshold", 0.001, "--nms", 0)) > len(found("--threshold", 0.001)) >= 2
    assert found("--resize", "darknet") == found() != found("--resize", "opencv")
    assert found("--size", "64x64") == found() != found("--size", "128x96")


def test_options_overrule_the_letterbox_and_exif():
    assert detect(PICTURE, "--letterbox").only == detect(PICTURE, cfg="letter-box.cfg").only
    assert detect(PICTURE, "--no-letterbox", cfg="letter-box.cfg").only == detect(PICTURE).only
    line = detect(MESSY / "images/exif-6.jpg", "--ignore-exif").only
    assert (line["width"], line["height"]) == (96, 128)


def test_bad_images_fail_alone():
    names = ["cut-short.jpg", "empty.jpg", "absent.jpg"]
    result = detect(*(MESSY / "images" / name for name in names), PICTURE, status=1)
    *failures, last = result.lines
    for line, name in zip(failures, names, strict=True):
        assert list(line) == ["source", "error"]
        assert line["source"].endswith(name)
        assert line["error"] in result.err
    assert_found(last, CLEAN)


def test_many_inputs_come_out_in_order(tmp_path):
    (tmp_path / "folder").mkdir()
    widths = range(100, 160)
    for width in widths:
        Image.open(PICTURE).resize((width, 2000 if width % 7 == 0 else 90)).save(tmp_path / f"folder/{width}.jpg")
    (tmp_path / "folder/101.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    (tmp_path / "list.txt").write_text("folder/150.jpg\r\n\r\nfolder/120.jpg\r\n")

    result = detect("list.txt", "folder", PICTURE, cwd=tmp_path)
    assert [line["width"] for line in result.lines] == [150, 120, *widths, 128]
    assert result.lines[0] == detect("folder/150.jpg", "--threads", 1, cwd=tmp_path).only
    assert "\r" not in result.err


def test_an_empty_folder_fails_alone(tmp_path):
    failure, found = detect(tmp_path, PICTURE, status=1).lines
    assert str(tmp_path) in failure["error"]
    assert_found(found, CLEAN)


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    command = [BINARY, "detect", *model(), PICTURE, PICTURE, PICTURE]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, env=ENVIRONMENT, check=True, timeout=300)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:  # it ends with an error
        while chunk := terminal.read(4096):
            shown += chunk
    assert b"] 2/3" in shown
    assert b"\r" not in done.stdout


def test_drawing_replaces_no_input_and_no_other_result(tmp_path):
    inputs = [tmp_path / name for name in ["a.png", "a-2.png", "b/a.png", "c/A.png", "c/a.tif"]]
    copy_picture(*inputs)
    (tmp_path / "link").symlink_to(tmp_path)
    result = detect(*inputs, "--draw", tmp_path / "link")
    drawn = {Path(line["drawn"]).name for line in result.lines}
    assert len({name.lower() for name in drawn}) == len(inputs)
    assert all(path.read_bytes() == PICTURE.read_bytes() for path in inputs)
    assert all((pixels(tmp_path / name) != pixels(PICTURE)).any() for name in drawn)
    assert str(tmp_path / "link") in result.err


def test_drawing_again_neither_reads_its_results_nor_replaces_a_neighbour(tmp_path):
    copy_picture(*(tmp_path / name for name in ["a.png", "a-2.png", "scan.tif", "scan.png"]))
    for _ in range(2):
        result = detect("a.png", "scan.tif", "--draw", ".", cwd=tmp_path)
        assert [Path(line["drawn"]).name for line in result.lines] == ["a-3.png", "scan-2.png"]
    assert all((tmp_path / name).read_bytes() == PICTURE.read_bytes() for name in ["a-2.png", "scan.png"])
    for left_out in [2, 6]:
        result = detect(tmp_path, "--draw", tmp_path / "out")
        assert len(result.lines) == len(list((tmp_path / "out").iterdir())) == 4
        assert f"Leaving out {left_out} files that nightglass wrote" in result.err


@pytest.mark.parametrize(("scale", "offset", "remedy"), [(255, 0, "divide"), (2, -1.5, "mean"), (np.nan, 0, "numbers")])
def test_a_file_of_floats_must_hold_0_to_1(tmp_path, scale, offset, remedy):
    grey = np.asarray(Image.open(PICTURE).convert("L"), np.float32) / 255
    Image.fromarray(grey).save(tmp_path / "good.tif")
    Image.fromarray(grey * scale + offset).save(tmp_path / "bad.tif")
    bad, good = detect(tmp_path, status=1).lines
    assert re.search(f"bad.tif: holds floats .* expected the range 0 to 1.*{remedy}", bad["error"])
    assert good["width"] == grey.shape[1]


def test_the_thumbnail_of_a_raw_file_is_not_taken_for_the_picture(tmp_path):
    Image.open(PICTURE).save(tmp_path / "a.nef", "TIFF", tiffinfo={254: 1})
    assert "camera's raw file" in detect(tmp_path, status=1).only["error"]


def test_a_folder_that_cannot_be_made_fails_before_any_image():
    result = detect(PICTURE, "--draw", PICTURE / "out", status=1)
    assert (result.out, "clean.png/out" in result.err) == ("", True)


def test_hidden_classes_are_neither_printed_nor_drawn(tmp_path):
    (tmp_path / "some.names").write_text("dont_show square\nblue disc\n")
    assert_found(detect(PICTURE, "--draw", tmp_path, names=tmp_path / "some.names").only, CLEAN[:1])
    assert (pixels(tmp_path / "clean.png")[:, :40] == pixels(PICTURE)[:, :40]).all()


def test_odd_names_and_paths_cannot_break_the_output(tmp_path):
    name = 'say "\x1b[2J\x9b\x7f" 青'
    (tmp_path / "odd.names").write_text(f"{name}\n{name}\n", encoding="utf-8")
    path = tmp_path / os.fsdecode(b"caf\xe9 \x1b[31m.png")
    copy_picture(path)
    arguments = ["detect", *model(names=tmp_path / "odd.names"), path, f"{path}.gone.png"]
    as_json, as_text = nightglass(*arguments, "--json", status=1), nightglass(*arguments, status=1)
    assert as_json.lines[0]["source"].endswith("caf\ufffd \x1b[31m.png")
    assert as_json.lines[0]["detections"][0]["name"] == name
    assert "青" in as_text.out
    assert not re.search("[\x1b\x7f\x9b]", as_json.out + as_json.err + as_text.out + as_text.err)


def test_output_that_cannot_be_written_is_a_failure():
    with PICTURE.open("rb") as read_only:
        command = [BINARY, "detect", *model(), MESSY / "set"]
        done = subprocess.run(command, stdout=read_only, stderr=subprocess.PIPE, env=ENVIRONMENT, timeout=300)
    assert (done.returncode, b"standard output" in done.stderr) == (1, True)


# Pillow's mode, the file's extension, and options for saving it.
FORMS = [
    *((mode, "png", {}) for mode in ["1", "L", "LA", "P", "RGBA"]),
    ("P", "png", {"transparency": 0}),
    *((mode, "bmp", {}) for mode in ["1", "L", "P", "RGB", "RGBA"]),
    *((mode, "tif", {"compression": "tiff_lzw"}) for mode in ["1", "L", "LA", "P", "RGBA", "CMYK"]),
    ("1", "tif", {"compression": "group4"}),
    *((mode, "tif", {"compression": "jpeg"}) for mode in ["RGB", "YCbCr"]),
    *((mode, "jpg", {"progressive": True}) for mode in ["L", "RGB", "CMYK"]),
    *((mode, "webp", {"lossless": lossless}) for mode in ["RGB", "RGBA"] for lossless in [False, True]),
    ("L", "pgm", {}),
    ("RGB", "ppm", {}),
]


def test_pixels_agree_with_pillows(tmp_path):
    original = Image.open(PICTURE).convert("RGB").crop((0, 0, 125, 91))
    paths = []
    for index, (mode, extension, options) in enumerate(FORMS):
        picture = original.convert(mode)
        if mode.endswith("A"):
            picture.putalpha(77)
        paths.append(tmp_path / f"{index}-{mode}.{extension}")
        picture.save(paths[-1], **options)
    for orientation in range(1, 9):
        for extension in ["jpg", "png", "webp"]:
            exif = Image.Exif()
            exif[0x112] = orientation
            paths.append(tmp_path / f"turned-{orientation}.{extension}")
            original.save(paths[-1], exif=exif)
    # Under this name each is drawn without loss, and with no box at this threshold.
    inputs = [path.rename(f"{path}.png") for path in paths]
    for path, line in zip(inputs, detect(*inputs, "--threshold", 1, "--draw", tmp_path / "out").lines, strict=True):
        expected = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"), dtype=int)
        assert np.abs(pixels(line["drawn"]) - expected).max() <= 1, path.name


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "expected a command"),
        (["detcet", "demo"], '"detcet" is not a command'),
        (["detect"], "MODEL"),
        (["detect", MESSY / "cfg/clean.cfg"], "expected an image"),
        (["detect", "demo", "--treshold", "0.5"], '"--treshold" is not an option'),
        (["detect", "demo", "--threshold", "25"], "from 0 to 1"),
        (["detect", "demo", "--nms", "nan"], "from 0 to 1"),
        (["detect", "demo", "--size", "64x"], "416x416"),
        (["detect", "demo", "--threads", "-1"], "whole number"),
        (["detect", "demo", "--resize", "cubic"], "darknet or opencv"),
        (["detect", "demo", "--memory-limit", "lots"], "512M"),
        (["detect", "demo", "--device", "abacus"], "abacus"),
        (["detect", "demo", "--precision", "fp7"], "fp7"),
        (["bench", "demo", "--batch", "0"], "--batch"),
        (["run", "demo"], "--input"),
    ],
)
def test_wrong_usage(arguments, words):
    result = nightglass(*arguments, status=2)
    assert result.out == ""
    assert words in result.err
