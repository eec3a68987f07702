"""What detector train keeps, and what it does without."""

import shutil
from pathlib import Path

import pytest
from darknet_command import MODEL, darknet, edit

DATA, CFG, WEIGHTS = MODEL


@pytest.fixture(autouse=True)
def short_run(folder):
    edit(CFG, "batch=16", "batch=2")
    edit(CFG, "max_batches=200", "max_batches=2")


def results():
    return [path.read_bytes() for path in Path("out").iterdir()]


def test_the_starting_weights_are_kept():
    Path("out").mkdir(exist_ok=True)
    start = shutil.copyfile(WEIGHTS, "out/clean_best.weights")
    darknet("detector", "train", DATA, CFG, start, "-clear", "-map")
    assert Path(start).read_bytes() != Path(WEIGHTS).read_bytes()
    assert Path(WEIGHTS).read_bytes() in results()


def test_cfgs_that_share_darknets_name_keep_each_others_weights():
    finals = []
    for version in "123":
        edit(CFG, "learning_rate=0.001", "learning_rate=0.0019")
        darknet("detector", "train", DATA, shutil.copyfile(CFG, f"net-1.{version}.cfg"))
        finals.append(Path("out/net-1_final.weights").read_bytes())
    assert len(set(finals) & set(results())) == 3


def test_without_map_neither_valid_nor_names_must_exist():
    edit(DATA, "valid=lists/clean.txt", "valid=absent.txt")
    edit(DATA, "names/clean.names", "absent.names")
    darknet("detector", "train", DATA, CFG)
    assert Path("out/clean_final.weights").exists()


def test_a_picture_named_as_the_chart_is_kept():
    shutil.copyfile("set/0.png", "chart.png")
    edit("lists/clean.txt", "set/3.png", "chart.png")
    darknet("detector", "train", DATA, CFG)
    assert Path("chart.png").read_bytes() == Path("set/0.png").read_bytes()
    assert Path("chart_clean.png").exists()
