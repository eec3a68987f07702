"""detect, detector test, classifier predict, and the command line itself."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from darknet_command import BINARY, HEAD, MODEL, ROOT, assert_same, darknet, edit, read_until, start, untimed
from PIL import Image

PROMPT = "Enter Image Path: "
FIRST = (
    f"{HEAD}images/clean.png: Predicted in T milli-seconds.\n"
    "red square: 100%\t(left_x:   11   top_y:   50   width:   30   height:   29)\n"
    "blue disc: 100%\t(left_x:   82   top_y:   38   width:   34   height:   34)\n"
)
SECOND = (
    f"{HEAD}set/1.png: Predicted in T milli-seconds.\n"
    "red square: 99%\t(left_x:    1   top_y:   46   width:   32   height:   32)\n"
    "blue disc: 95%\t(left_x:   76   top_y:   14   width:   28   height:   27)\n"
)


def detect(*arguments, **how):
    return darknet("detector", "test", *MODEL, "-dont_show", *arguments, **how)


def entry(class_id, name, x, y, width, height, score):
    return (
        f'  {{"class_id":{class_id}, "name":"{name}", "relative_coordinates":{{"center_x":{x:f}, "center_y":{y:f}, '
        f'"width":{width:f}, "height":{height:f}}}, "confidence":{score:f}}}'
    )


def test_a_list_on_standard_input_gives_darknets_text_and_files():
    result = detect("-ext_output", "-out", "found.json", "-save_labels", entered=b"images/clean.png\nset/1.png\n")
    assert untimed(result.out) == PROMPT + FIRST + PROMPT + SECOND + PROMPT
    expected = [
        '[\n{\n "frame_id":1, \n "filename":"images/clean.png", \n "objects": [ ',
        entry(1, "blue disc", 0.778078, 0.574260, 0.267287, 0.356719, 0.999808) + ", ",
        entry(0, "red square", 0.203046, 0.671750, 0.231355, 0.306981, 0.996161),
        ' ] \n}, \n{\n "frame_id":2, \n "filename":"set/1.png", \n "objects": [ ',
        entry(1, "blue disc", 0.697959, 0.287161, 0.215036, 0.286168, 0.954354) + ", ",
        entry(0, "red square", 0.135014, 0.642972, 0.248063, 0.329447, 0.987993),
        " ] \n}\n]",
    ]
    assert_same(Path("found.json").read_text(), "\n".join(expected), within=1e-5)
    labels = np.loadtxt("images/clean.txt")
    assert labels == pytest.approx(
        np.array([[1, 0.7781, 0.5743, 0.2673, 0.3567], [0, 0.203, 0.6717, 0.2314, 0.307]]), abs=1.1e-4
    )
    drawn, plain = (np.asarray(Image.open(path).convert("RGB"), int) for path in ("predictions.jpg", "set/1.png"))
    assert abs(drawn - plain).max() > 100


def test_a_wrapper_that_waits_for_the_prompt_has_the_whole_result_by_then():
    with start("detector", "test", *MODEL, "-ext_output") as process:
        assert read_until(process.stdout, PROMPT.encode()) == PROMPT.encode()
        process.stdin.write(b"set/1.png\n")
        assert untimed(read_until(process.stdout, PROMPT.encode()).decode()) == SECOND + PROMPT
        assert Path("predictions.jpg").exists()
        assert process.communicate()[0] == b""
    assert process.returncode == 0


def test_a_list_from_windows_reads_the_same():
    result = detect("-ext_output", entered=b"\xef\xbb\xbfimages/clean.png \r\n\r\nset/1.png")
    assert untimed(result.out) == PROMPT + FIRST + 2 * PROMPT + SECOND + PROMPT


def test_an_unreadable_picture_is_an_error_and_the_rest_go_on():
    entered = b"images/web-page.jpg\nabsent.png\nset/1.png\n"
    result = detect("-ext_output", "-out", "found.json", "-save_labels", entered=entered, status=1)
    assert untimed(result.out) == 3 * PROMPT + SECOND + PROMPT
    assert 'Cannot load image "absent.png"\n' in result.err
    assert Path("bad.list").read_text() == "images/web-page.jpg\nabsent.png\n"
    assert [frame["frame_id"] for frame in json.loads(Path("found.json").read_text())] == [3]
    assert not Path("images/web-page.txt").exists()


def test_json_is_escaped():
    name = 'C:\\new "one" 图.png'
    shutil.copy("images/clean.png", name)
    edit("names/clean.names", "blue disc", '12" disc')
    detect(name, "-out", "found.json")
    (frame,) = json.loads(Path("found.json").read_text())
    assert (frame["filename"], frame["objects"][0]["name"]) == (name, '12" disc')


def test_a_class_named_dont_show_is_left_out():
    edit("names/clean.names", "blue disc", "dont_show disc")
    assert detect("set/1.png", "-out", "found.json").out.endswith("milli-seconds.\nred square: 99%\n")
    assert "disc" not in Path("found.json").read_text()


def test_a_box_gives_its_best_class_and_then_its_others():
    lines = detect("set/1.png", "-ext_output", "-thresh", "0.00001").out.splitlines()[2:]
    boxes = {}
    for line in lines:
        label, box = line.split("\t")
        boxes.setdefault(box, []).append(label)
    assert boxes["(left_x:   76   top_y:   14   width:   28   height:   27)"] == ["blue disc: 95%", "red square: 0%"]
    lefts = [int(box.split()[1]) for box in boxes]
    assert lefts == sorted(lefts)


def test_flags_stand_anywhere_and_lose_their_line_ends():
    data, cfg, weights = MODEL
    result = darknet("-i", 1, "detector", "test", "-thresh", ".97", data, cfg, "-hier", 0.5, weights, "set/1.png\r")
    assert result.out.endswith("milli-seconds.\nred square: 99%\n")
    assert "warning" not in result.err


def test_the_letterbox_comes_from_the_flag_or_the_cfg():
    by_flag = untimed(detect("set/1.png", "-ext_output", "-letter_box").out)
    shutil.copy("cfg/letter-box.cfg", "cfg/clean.cfg")
    assert untimed(detect("set/1.png", "-ext_output").out) == by_flag != SECOND


def test_detect_takes_its_names_from_coco_data_and_only_its_own_flags():
    shutil.copy("data/clean.data", "cfg/coco.data")
    result = darknet("detect", *MODEL[1:], "images/clean.png", "-ext_output", "-save_labels")
    assert untimed(result.out) == FIRST
    assert "-save_labels has no effect on detect" in result.err
    assert not Path("images/clean.txt").exists()


@pytest.mark.parametrize("flag", [["-avgframes", 5], ["-benchmark_layers"], ["-map"], ["-ext_ouptut"], ["-s", 2]])
def test_a_flag_that_does_nothing_says_so(flag):
    assert f"warning: {flag[0]} " in detect(*flag, "set/1.png").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["detector", "test", "no.data", *MODEL[1:]], "Couldn't open file: no.data\n"),
        (["detector", "test", MODEL[0], "no.cfg", MODEL[2]], "Couldn't open file: no.cfg\n"),
        (["detector", "test", *MODEL[:2], "no.weights"], "Couldn't open file: no.weights\n"),
        (["detector", "test", *MODEL[:2], "weights/cut-short.weights"], "cut short"),
        (["detector", "test", MODEL[0]], "CFG is missing"),
        (["detector", "test", *MODEL, "-thresh"], "-thresh needs a value"),
        (["detector", "test", *MODEL, "-out", "-ext_output", "set/1.png"], "-out needs a value"),
        (["detector", "test", *MODEL, "clip.mp4"], "use darknet detector demo"),
        (["detector", "test", *MODEL, "-thresh", "high"], '-thresh is "high"'),
        (["detector", "test", *MODEL, "set/1.png", "-thresh", 25], "For 25%, give 0.25"),
        (["detector", "test", *MODEL, "-out", "no/found.json"], "no/found.json: cannot be written"),
        (["classifier", "predict", *MODEL], "Use darknet detector"),
        (["nightmare"], "Not an option: nightmare\n"),
        (["detector", "draw"], "Not an option: detector draw\n"),
    ],
)
def test_what_cannot_be_done_says_why(arguments, message):
    assert message in darknet(*arguments, status=1).err


def test_alone_it_prints_its_usage():
    assert "darknet detector test DATA CFG" in darknet().err


def test_classifier_predict_gives_the_crop_and_the_best_classes():
    case = ROOT / "tests/data/train/14-classifier"
    Path("five.names").write_text("a\nb\nc\nd\ne\n")
    Path("five.data").write_text("classes=5\nlabels=five.names\ntop=2\n")
    files = ["five.data", case / "net.cfg", case / "start.weights"]
    size, time, *classes = untimed(darknet("classifier", "predict", *files, "set/1.png", "-t", 9).out).splitlines()
    assert (size, time) == ("32 32", "set/1.png: Predicted in T milli-seconds.")
    scores = [float(line.split(": ")[1]) for line in classes]
    assert (len(scores), sum(scores)) == (5, pytest.approx(1, abs=1e-5))
    assert scores == sorted(scores, reverse=True)
    entered = darknet("classifier", "predict", *files, entered=b"set/1.png\n")
    assert untimed(entered.out) == "\n".join([PROMPT + size, time, *classes[:2], PROMPT])


def test_int8_finds_its_calibration_beside_the_weights_or_by_the_environment(monkeypatch):
    monkeypatch.setenv("NIGHTGLASS_PRECISION", "int8")
    assert "nightglass quantize" in detect("set/1.png", status=1).err
    quantize = ["quantize", "cfg/clean.cfg", "set", "--weights", "weights/clean.weights"]
    subprocess.run([BINARY.with_name("nightglass"), *quantize], check=True, capture_output=True)
    beside = detect("set/1.png")
    assert "on cpu, int8" in beside.err
    assert "red square" in beside.out
    monkeypatch.setenv("NIGHTGLASS_CALIBRATION", shutil.move("weights/clean.calibration", "elsewhere"))
    assert untimed(detect("set/1.png").out) == untimed(beside.out)
