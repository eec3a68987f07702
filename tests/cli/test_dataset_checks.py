"""What `check` finds in a readable dataset: copies, wrong conventions, and anchors and boxes that do not fit."""

import random

import pytest
from dataset_forms import CFG, assert_said, boxes_by_name, check, noise, picture, said, ultralytics, write, yolo_text


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_fifth_is_held_out_with_each_class_on_both_sides_and_copies_on_one():
    for n in range(40):
        noise(f"set/{n}", n, [0, 1] if n in (7, 23) else [0])
    for n in range(10):
        noise(f"set/copy {n}", 100, [2], scale=1 + n % 3, brighter=n % 2)
    report = check()
    assert (report["held_out"], report["train"]["images"], report["valid"]["images"]) == (True, 40, 10)
    assert [boxes_by_name(report[key]) for key in ("train", "valid")] == [
        {"0": 30, "1": 1, "2": 10},
        {"0": 10, "1": 1, "2": 0},
    ]
    assert_said(report, "warning", "too few different images", "class 2")
    assert_said(report, "note", "10 of its 50 images are held out")


@pytest.mark.parametrize("through", ["folder", "data file"])
def test_pictures_in_both_splits(through):
    for n in range(4):
        noise(f"set/train/{n}", n, [0, 1])
    noise("set/val/same", 0, [1])
    noise("set/val/larger", 1, [0, 1], scale=3, brighter=1)
    noise("set/val/new", 9, [0, 1])
    noise("set/val/same scene with another object", 2, [1], brighter=4)
    report = check() if through == "folder" else check(write("a.data", "train=set/train\nvalid=set/val"), CFG)
    assert len([text for text in said(report, "warning") if "also trained on" in text]) == 2
    assert_said(report, "warning", "val/same.ppm: is a copy of set/train/0.ppm")
    assert_said(report, "warning", "val/larger.ppm: looks the same as set/train/1.ppm")


@pytest.mark.parametrize(
    ("convert", "meant"),
    [
        (lambda x, y, w, h: (x, y, w, h), "left, top, width and height"),
        (lambda x, y, w, h: (x, y, x + w, y + h), "corners"),
        (lambda x, y, w, h: (x + w / 2, y + h / 2, w, h), None),
    ],
)
def test_labels_in_another_convention(convert, meant):
    places = random.Random(1)
    boxes = [(places.uniform(0, 0.85), places.uniform(0, 0.85), 0.15, 0.15) for _ in range(60)]
    picture("set/0.png", 0)
    write("set/0.txt", "".join("0 {} {} {} {}\n".format(*convert(*box)) for box in boxes))
    warnings = [text for text in said(check(), "warning") if "reach outside" in text]
    assert [f"as {meant} would" in text for text in warnings] == [True] * bool(meant)


@pytest.mark.parametrize(
    ("head", "anchors", "parts"),
    [
        ("yolo", "12,16, 16,22, 22,28", None),
        ("yolo", "1.5,2, 2,2.75, 2.75,3.5", ["my.cfg:10", "wrong unit", "in cells of the grid", "--size 64x64"]),
        ("yolo", ".19,.25, .25,.34, .34,.44", ["wrong unit", "fractions"]),
        ("yolo", "150,150, 200,200, 300,300", ["fit badly", "100%"]),
        ("region", "1.5,2, 2,2.75, 2.75,3.5", None),
        ("region", "12,16, 16,22, 22,28", ["wrong unit", "in pixels", "--size 8x8"]),
    ],
)
def test_anchors_in_the_wrong_unit(head, anchors, parts):
    layers = f"[conv]\nfilters=21\nstride=8\n[{head}]\nclasses=2\nanchors={anchors}\nnum=3\n"
    report = check(ultralytics(), write("my.cfg", "[net]\nwidth=64\nheight=64\nchannels=3\n" + layers))
    assert len(said(report, "warning")) == bool(parts)
    if parts:
        assert_said(report, "warning", *parts)


def test_boxes_too_small_for_the_input():
    file = ultralytics(text=lambda n: yolo_text(n, lambda c, x, y, w, h: (c, x, y, w / (1 + 7 * c), h / (1 + 7 * c))))
    assert_said(check(file, CFG), "warning", "too small for the input of 64x64", "(blue disc): 3 of 3", "0.png")
    assert not any("too small" in text for text in said(check(file, CFG, "--size", "320x320"), "warning"))
