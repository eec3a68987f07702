"""Names and paths stay text wherever they are written, and lead nowhere."""

import json
import re
import shutil
from pathlib import Path

import pytest
from ways import CFG, WAYS, WEIGHTS, Libdarknet, run

NAMES = ['=1+1,"\x1b[2J\x9b\x7f\t青" {0} %s <b>', "../../..\\..\\C:up"]
PICTURE = 'a\x1b[31m"\\{}%n.png'
CONTROLS = "[\x1b\x7f\x9b]"
MODEL = [CFG, "--weights", WEIGHTS, "--names", "odd.names", "--device", "cpu"]
DARKNET = ["odd.data", CFG, WEIGHTS]


@pytest.fixture(scope="module", autouse=True)
def odd_files(messy):
    shutil.copy("labels/clean.png", PICTURE)
    shutil.copy("labels/clean.txt", Path(PICTURE).with_suffix(".txt"))
    Path("odd.names").write_text("\n".join(NAMES), encoding="utf-8")
    Path("odd.txt").write_text(f"{PICTURE}\n")
    Path("odd.data").write_text("classes=2\ntrain=odd.txt\nvalid=odd.txt\nnames=odd.names\nresults=made\n\x1b[2J=1\n")


@pytest.mark.parametrize(
    "command",
    [
        ["nightglass", "detect", *MODEL, PICTURE, "--draw", "made"],
        ["nightglass", "eval", "odd.data", *MODEL, "--plots", "made"],
        ["nightglass", "check", "odd.data", CFG],
        ["nightglass", "train", "odd.data", CFG, "--out", "made", "--samples", "made", "--map", "--device", "cpu"],
        ["darknet", "detector", "test", *DARKNET, PICTURE],
        ["darknet", "detector", "map", *DARKNET],
        ["darknet", "detector", "valid", *DARKNET],
    ],
    ids=lambda command: " ".join(command[:3]),
)
def test_nothing_steers_the_terminal_or_leaves_the_output_folder(command):
    shutil.rmtree("made", ignore_errors=True)
    before = set(Path("..").rglob("*"))
    ok, out, err = run(*command)
    assert ok, err
    assert not re.search(CONTROLS, out + err)
    new = {path.relative_to("../messy") for path in set(Path("..").rglob("*")) - before}
    assert {path for path in new if path.parent != Path("made")} <= {Path("made"), Path("predictions.jpg")}
    if "valid" in command:
        assert Path("made/comp4_det_test_.._.._.._.._C_up.txt") in new


def test_json_gives_the_text_back():
    line = json.loads(run("nightglass", "detect", *MODEL, PICTURE, "--json")[1])
    assert (line["source"], {one["name"] for one in line["detections"]}) == (PICTURE, set(NAMES))
    run("darknet", "detector", "test", *DARKNET, PICTURE, "-out", "found.json")
    text = Path("found.json").read_text(encoding="utf-8")
    (frame,) = json.loads(text)
    assert (frame["filename"], {one["name"] for one in frame["objects"]}) == (PICTURE, set(NAMES))
    assert not re.search(CONTROLS, text)


@pytest.mark.skipif(Libdarknet not in WAYS, reason="Python cannot load a sanitized library")
def test_the_library_gives_names_back_and_prints_no_control(capfd):
    found = Libdarknet(capfd).detect(CFG, WEIGHTS, "odd.names", PICTURE)
    assert {row[0] for row in found.result} == set(NAMES)
    refusal = Libdarknet(capfd).detect(CFG, WEIGHTS, "odd.names", "gone\x1b[2J\x9b.png")
    assert r"gone\x1b[2J" in refusal.said
    assert not re.search(CONTROLS, refusal.said)
