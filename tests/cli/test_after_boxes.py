"""Tiles, filters, tracks, counts, crops and labels in the command."""

import json
import os
import shutil
import xml.etree.ElementTree as ET
from pathlib import Path

import clips
import numpy as np
import pytest
from command import CLEAN, MESSY, PICTURE, ROOT, assert_found, detect, model, nightglass
from PIL import Image

SHARED = Path(os.environ.get("NIGHTGLASS_SHARED", ROOT.parent / "shared")) / "data"
BACKGROUND = (192, 192, 182)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photos(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(PICTURE, name)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("[!.]*") if path.is_file())


def scene(size, *places):
    """The clean picture's disc, with its centre at each place."""
    picture = Image.new("RGB", size, BACKGROUND)
    with Image.open(PICTURE) as clean:
        for x, y in places:
            picture.paste(clean.crop((82, 38, 116, 72)), (x - 17, y - 17))
    return picture


def test_tiles_find_each_small_object_once():
    places = [(60 + 113 * i, 50 + 127 * j) for i in range(5) for j in range(3)]
    scene((600, 360), *places).save("sheet.png")
    found = detect("sheet.png", "--tile", "--classes", "blue disc", "--threshold", 0.5).only["detections"]
    centres = np.array([(x + w / 2, y + h / 2) for x, y, w, h in (one["box"] for one in found)])
    assert [int((np.abs(centres - place).max(1) < 8).sum()) for place in places] == [1] * 15
    assert len(found) == 15


def test_a_picture_of_the_networks_size_is_its_own_tile():
    scene((64, 64), (30, 30)).save("small.png")
    assert detect("small.png", "--tile").only == detect("small.png").only


@pytest.mark.parametrize("classes", ["blue disc", "1", " Blue Disc", "1,blue disc"])
def test_classes_by_name_or_number(classes):
    assert_found(detect("--classes", classes, PICTURE).only, CLEAN[:1])


def test_suppression_across_classes_is_greedy_over_all_boxes():
    def iou(a, b):
        shared = np.clip(np.minimum(a[:2] + a[2:], b[:2] + b[2:]) - np.maximum(a[:2], b[:2]), 0, None).prod()
        return shared / (a[2:].prod() + b[2:].prod() - shared)

    Path("plain.cfg").write_text((MESSY / "cfg/clean.cfg").read_text().replace("greedynms", "default"))
    arguments = PICTURE, "--threshold", 1e-5
    kept = []
    for one in detect(*arguments, "--nms", 0, cfg=Path("plain.cfg").absolute()).only["detections"]:
        if all(iou(np.array(one["box"]), np.array(other["box"])) <= 0.45 for other in kept):
            kept.append(one)
    assert detect(*arguments, "--agnostic-nms", cfg=Path("plain.cfg").absolute()).only["detections"] == kept
    assert len(detect(*arguments, cfg=Path("plain.cfg").absolute()).only["detections"]) > len(kept)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--classes", "blue disk"], 'The nearest is "blue disc"'),
        (["--classes", "0,2"], "expected a number from 0 to 1 or a name: red square, blue disc"),
        (["--line", "1,2,3"], "expected X1,Y1,X2,Y2"),
        (["--line", "1,2,1,2"], "expected two different points"),
        (["--zone", "0,0,9,x,5,5"], "at least 3 corners"),
        (["--zone", "0,0,9,0,0,9,9,9"], "expected its corners in order"),
        (["--every", "0"], "expected a whole number from 1"),
        (["--track"], "are for videos"),
        (["--label-format", "csv"], "expected yolo, coco or voc"),
    ],
)
def test_bad_options_are_refused_before_any_work(options, words):
    result = detect(PICTURE, *options, "--crops", "out", "--labels", "out", status=2)
    assert words in result.err
    assert not Path("out").exists()


def test_crops_are_the_boxes_pixels_and_replace_only_their_own():
    photos("in/a.png", "in/more/a.png")
    Path("in/crops/blue disc").mkdir(parents=True)
    Path("in/crops/blue disc/a_1.png").write_text("mine")
    for _ in range(2):
        lines = detect("in/a.png", "in/more", "--crops", "in/crops").lines
        assert files_in("in/crops") == [
            "blue disc/a-2_1.png",
            "blue disc/a_1-2.png",
            "blue disc/a_1.png",
            "red square/a-2_2.png",
            "red square/a_2.png",
        ]
    assert Path("in/crops/blue disc/a_1.png").read_text() == "mine"
    for one in lines[0]["detections"]:
        x, y, w, h = one["box"]
        expected = Image.open(PICTURE).convert("RGB").crop([round(edge) for edge in (x, y, x + w, y + h)])
        assert np.array_equal(Image.open(one["crop"]), expected)
    Path("in/crops/blue disc/a_1.png").unlink()
    assert [line["source"] for line in detect("in").lines] == ["in/a.png", "in/more/a.png"]


@pytest.mark.parametrize("names", [("../../up", "/tmp/root"), ("..", "."), ("CON", "é" * 200), ("a/b", 'a<&"\\b')])
def test_no_class_name_leads_outside_or_breaks_a_file(names):
    Path("odd.names").write_text("\n".join(names))
    odd = {"names": Path("odd.names").absolute()}
    found = detect(PICTURE, "--crops", "a/b/out", "--labels", "voc", "--label-format", "voc", **odd).only["detections"]
    assert [Path(one["crop"]).resolve().parents[1] for one in found] == [Path("a/b/out").resolve()] * 2
    assert len({Path(one["crop"]).parent for one in found}) == 2
    assert [name.text for name in ET.parse("voc/clean.xml").iter("name")] == list(names[::-1])
    detect(PICTURE, "--labels", "coco", "--label-format", "coco", **odd)
    assert [c["name"] for c in json.loads(Path("coco/annotations.json").read_text())["categories"]] == list(names)


def evaluation(*arguments, iou=0.99):
    Path("set.data").write_text(f"classes=2\nvalid=list.txt\nnames={MESSY / 'names/clean.names'}\n")
    Path("list.txt").write_text("".join(f"{path.absolute()}\n" for path in sorted(Path("images").rglob("*.png"))))
    return nightglass("eval", "set.data", *model(), "--json", "--iou", iou, *arguments).only


@pytest.mark.parametrize(("form", "more"), [("yolo", []), ("coco", ["--annotations", "labels/annotations.json"])])
def test_eval_reads_the_labels_back(form, more):
    photos("images/day/1.png", "images/night/1.png")
    detect("images", "--labels", "labels", "--label-format", form)
    assert files_in("labels") == (["annotations.json"] if more else ["classes.txt", "day/1.txt", "night/1.txt"])
    figures = evaluation(*more)
    assert (figures["map"], figures["tp"], figures["fn"]) == (1, 4, 0)


def test_eval_reads_voc_labels_back():
    photos("images/day/1.png", "images/night/1.png")
    found = detect("images", "--labels", "labels", "--label-format", "voc").lines[0]["detections"]
    assert files_in("labels") == ["day/1.xml", "night/1.xml"]
    figures = evaluation(iou=0.9)  # the file has whole pixels
    assert (figures["map"], figures["tp"], figures["fn"]) == (1, 4, 0)

    rows = ""
    for one in found:
        x, y, w, h = one["box"]
        left, top, right, bottom = round(x), round(y), round(x + w), round(y + h)
        fractions = (left + right) / 256, (top + bottom) / 192, (right - left) / 128, (bottom - top) / 96
        rows += " ".join(map(str, (one["class_id"], *fractions))) + "\n"
    for time in "day", "night":
        Path("labels", time, "1.txt").write_text(rows)
    assert evaluation(iou=0.9)["average_iou"] == pytest.approx(figures["average_iou"], abs=1e-5)


def test_labels_are_clipped_and_voc_counts_pixels_from_one():
    scene((128, 96), (116, 50)).save("edge.png")
    (found,) = detect("edge.png", "--labels", "out", "--label-format", "voc", "--classes", 1).only["detections"]
    x, y, w, h = found["box"]
    assert x + w > 128
    corners = [int(side.text) for side in ET.parse("out/edge.xml").find("object/bndbox")]
    assert corners == [round(x) + 1, round(y) + 1, 128, round(y + h)]


def test_a_persons_labels_stay():
    photos("set/own.png", "set/empty.png", "set/edited.png", "set/ours.png")
    theirs = {"set/own.txt": "0 0.5 0.5 0.1 0.1\n", "set/empty.txt": "", "set/edited.txt": "1 0.5 0.5 0.2 0.2\n"}
    detect("set/edited.png", "set/ours.png", "--labels", "set")
    for path, text in theirs.items():
        Path(path).write_text(text)
    result = detect("set", "--labels", "set", "--classes", 0)
    assert [line.get("labels") for line in result.lines] == [None, None, "set/ours.txt", None]
    assert result.err.count("is kept") == 3
    assert {path: Path(path).read_text() for path in theirs} == theirs
    assert len(Path("set/ours.txt").read_text().splitlines()) == 1

    for name, form in ("classes.txt", "yolo"), ("annotations.json", "coco"):
        Path("set", name).write_text("cat\ndog\n")
        assert name in detect("set", "--labels", "set", "--label-format", form, status=1).err
        assert Path("set", name).read_text() == "cat\ndog\n"


def test_no_picture_gets_anothers_labels():
    photos("a/1.png", "b/1.png", "b/1.webp")
    result = detect("a/1.png", "b/1.png", "b/1.webp", "--labels", "out", status=1)
    assert [line.get("labels") for line in result.lines] == ["out/a/1.txt", "out/b/1.txt", None]
    assert "Rename" in result.lines[2]["error"]


@pytest.fixture
def there_and_back():
    """A disc crosses x = 64, is hidden for two frames, lingers on the line, and crosses back."""
    way = [*range(24, 105, 5), None, None, 104, 96, 88, 80, 72, 66, 62, 66, 62, 66, 62, 54, 46, 38, 30]
    for number, x in enumerate(way):
        scene((128, 96), *([(x, 50)] if x else [])).save(f"{number:02}.png")
    clips.ffmpeg("-framerate", 10, "-i", "%02d.png", *clips.SHARP_H264, "clip.mp4")
    return "clip.mp4"


@clips.needs_ffmpeg
@pytest.mark.parametrize("every", [1, 2])
def test_a_video_is_tracked_and_counted(there_and_back, every):
    shapes = "--line", "64,0,64,96", "--line", "0,90,128,90", "--zone", "85,0 128,0 128,96 85,96", "--every", every
    result = detect(there_and_back, *shapes, "--draw", "out")
    assert [line["frame"] for line in result.lines] == list(range(0, 34, every))
    found = [line["detections"] for line in result.lines]
    assert {one.pop("track_id") for frame in found for one in frame} == {1}
    plain = detect(there_and_back, "--every", every).lines
    assert found == [line["detections"] for line in plain]

    counts = result.lines[-1]["counts"]
    assert counts["lines"][0]["classes"] == [{"class_id": 1, "name": "blue disc", "forward": 1, "backward": 1}]
    assert counts["lines"][1] == {"points": [[0, 90], [128, 90]], "forward": 0, "backward": 0, "classes": []}
    (zone,) = counts["zones"]
    assert (zone["entries"], zone["occupancy"], zone["seconds"]) == (1, 0, pytest.approx(0.9, abs=0.2))
    assert "Line 1: 1 forward, 1 backward" in result.err
    assert int(clips.probe("out/clip.mp4")[0]["nb_read_frames"]) == len(plain)


@clips.needs_ffmpeg
def test_each_video_has_its_own_tracker_and_its_frames_get_labels(there_and_back):
    arguments = there_and_back, there_and_back, "--track", "--frames", 2, "--crops", "crops", "--labels", "labels"
    assert nightglass("detect", *model(), *arguments).out.count("blue disc #1") == 4
    stems = [f"{clip}_00000{frame}" for clip in ("clip-2", "clip") for frame in (0, 1)]
    assert files_in("crops") == [f"blue disc/{stem}_1.jpg" for stem in stems]
    assert files_in("labels") == ["classes.txt", *(stem + ending for stem in stems for ending in (".jpg", ".txt"))]
    for line, words in ("0.5,0,0.5,1", "fractions"), ("500,0,500,96", "outside"):
        assert words in detect(there_and_back, "--line", line, status=2).err


@clips.needs_ffmpeg
@pytest.mark.skipif(not (SHARED / "video").exists(), reason="the shared data is absent")
def test_one_person_enters():
    files = SHARED / "models/yolo-fastest-1.1-xl", SHARED / "video/person-enters.mp4"
    shapes = "--classes", "person", "--zone", "0,0,768,0,768,432,0,432", "--every", 2
    lines = nightglass("detect", *files, "--device", "cpu", "--json", *shapes).lines
    assert lines[-1]["counts"]["zones"][0]["entries"] == 1
