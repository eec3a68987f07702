"""What the darknet command writes never costs the user a file, and its ids are right."""

import json
import os
import re
import resource
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from darknet_command import BINARY, MODEL, append, darknet, edit, read_until, start
from PIL import Image

DATA, CFG, WEIGHTS = MODEL
TEST = ["detector", "test", *MODEL, "-dont_show"]
VALID = ["detector", "valid", *MODEL]


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def from_file(path, *arguments):
    with Path(path).open("rb") as listed:
        return subprocess.run([BINARY, *arguments], stdin=listed, capture_output=True, timeout=60)


def list_copies(*names):
    for name in names:
        shutil.copy("set/0.png", name)
    Path("lists/clean.txt").write_text("\n".join(names))


def even_model(names, side=1):
    """It finds every class in each of side x side cells of any picture, with a score of 0.25."""
    filters = 5 + len(names)
    Path(CFG).write_text(
        f"[net]\nwidth={side}\nheight={side}\nchannels=3\n[convolutional]\nfilters={filters}\nactivation=linear\n"
        f"[yolo]\nclasses={len(names)}\nnum=1\nanchors=1,1\n"
    )
    header = np.array([0, 2, 5, 0, 0], np.int32)
    Path(WEIGHTS).write_bytes(header.tobytes() + np.full(4 * filters, 1e-12, np.float32).tobytes())
    Path("names/clean.names").write_text("\n".join(names))
    edit(DATA, "classes=2", f"classes={len(names)}")


@pytest.mark.parametrize("out", [*MODEL, "names/clean.names", "lists/clean.txt", "./set/1.png", "hard", "soft"])
def test_json_never_replaces_an_input(out):
    os.link("set/1.png", "hard")
    Path("soft").symlink_to(WEIGHTS)
    before = snapshot()
    assert re.search("is an (input|image)", darknet(*TEST, "set/1.png", "-out", out, status=1).err)
    assert snapshot() == before


def test_json_replaces_neither_the_entered_list_nor_a_later_picture():
    Path("list.txt").write_text("set/0.png\nimages/web-page.jpg\n")
    for out in map(Path, ["list.txt", "images/web-page.jpg"]):
        before = out.read_bytes()
        assert b"is an input" in from_file("list.txt", *TEST, "-out", out).stderr
        assert out.read_bytes() == before


@pytest.mark.parametrize("flags", [["-out", "set/1.png"], ["set/0.png", "-out", "set/1.png"]])
def test_json_replaces_no_picture(flags):
    before = snapshot()
    assert "set/1.png: is an image" in darknet(*TEST, *flags, status=1).err
    assert snapshot() == before


@pytest.mark.parametrize("entered", [b"predictions.jpg\n", b"set/0.png\n./predictions.jpg\nset/0.png\n"])
def test_a_picture_called_predictions_jpg_is_read_and_kept(entered):
    Image.open("set/1.png").convert("RGB").save("predictions.jpg", quality=95)
    original = Path(shutil.copy("predictions.jpg", "twin.jpg")).read_bytes()
    assert "predictions.jpg is an input" in darknet(*TEST, "-out", "found.json", entered=entered).err
    assert Path("predictions.jpg").read_bytes() == original
    darknet(*TEST, "twin.jpg", "-out", "twin.json")
    (found,) = [one for one in json.loads(Path("found.json").read_text()) if "predictions" in one["filename"]]
    assert found["objects"] == json.loads(Path("twin.json").read_text())[0]["objects"]


def test_a_wrapper_may_delete_each_picture_when_it_is_done():
    with start(*TEST) as process:
        read_until(process.stdout, b"Path: ")
        for number in range(6):
            name = shutil.copy(f"set/{number % 2}.png", f"frame{number}.png")
            process.stdin.write(f"{name}\n".encode())
            read_until(process.stdout, b"Path: ")
            Path(name).unlink()
        assert b"warning" not in process.communicate()[1]


def test_trying_bad_list_again_ends():
    Path("bad.list").write_text("absent.png\n")
    assert from_file("bad.list", *TEST).returncode == 1
    assert Path("bad.list").read_text() == "absent.png\n"


def test_a_run_that_fails_or_is_killed_leaves_the_earlier_result():
    darknet(*TEST, "set/0.png", "-out", "found.json")
    darknet(*VALID)
    Path("lists/clean.txt").write_text("absent.png\n")
    before = snapshot()
    darknet(*TEST, "absent.png", "-out", "found.json", status=1)
    darknet(*VALID, status=1)
    with start(*TEST, "-out", "found.json") as process:
        process.stdin.write(b"set/0.png\n")
        read_until(process.stdout, b"%\nEnter Image Path: ")
        process.kill()
    assert {path: Path(path).read_bytes() for path in before} == before


@pytest.mark.parametrize("flags", [["-out", "./predictions.jpg"], ["-out", "images/clean.txt", "-save_labels"]])
def test_two_outputs_do_not_share_a_name(flags):
    assert "two outputs" in darknet(*TEST, "images/clean.png", *flags, status=1).err


def test_save_labels_keeps_a_persons_labels_and_replaces_its_own():
    labels, save = Path("set/1.txt"), [*TEST, "set/1.png", "-save_labels"]
    original = labels.read_text()
    assert "kept in set/1.txt.bak" in darknet(*save).err
    assert len(labels.read_text().splitlines()) == 2
    darknet(*save, "-thresh", 0.97)
    assert len(labels.read_text().splitlines()) == 1
    append(labels, "1 0.5000 0.5000 0.1000 0.1000\n")
    corrected = labels.read_text()
    darknet(*save)
    assert {path.name: path.read_text() for path in Path("set").glob("*.bak*")} == {
        "1.txt.bak": original,
        "1.txt.bak2": corrected,
    }


def test_save_labels_replaces_neither_an_input_nor_another_pictures_labels():
    shutil.copy("set/1.png", "set/0.jpg")
    shutil.copy("set/1.png", "lists/clean.png")
    listed = Path("lists/clean.txt").read_text()
    err = darknet(*TEST, "-save_labels", entered=b"set/0.png\nset/0.jpg\nlists/clean.png\nset/0.png\n", status=1).err
    assert [line.split(":")[1] for line in err.splitlines() if line.startswith("error")] == [
        " set/0.jpg",
        " lists/clean.png",
    ]
    assert np.loadtxt("set/0.txt")[0, 1] == pytest.approx(0.7781, abs=2e-4)
    assert Path("lists/clean.txt").read_text() == listed


def test_the_dataset_commands_replace_no_input():
    shutil.copy("lists/clean.txt", "anchors.txt")
    edit(DATA, "train=lists/clean.txt", "train=anchors.txt\nresults=.\neval=imagenet")
    before = snapshot()
    for command in [
        ["detector", "calc_anchors", DATA, "-num_of_clusters", 1, "-width", 64, "-height", 64],
        [*VALID, "-out", "lists/clean"],
        [*VALID, "-out", "set/0"],
        ["partial", CFG, WEIGHTS, WEIGHTS, 3],
    ]:
        assert "is an input" in darknet(*command, status=1).err
    assert snapshot() == before


def test_valid_takes_more_classes_than_open_files_and_more_lines_than_it_buffers():
    even_model([f"c{number}" for number in range(1200)], side=5)
    names = [f"{'long' * 40}{number}" for number in range(4)]
    list_copies(*(f"{name}.png" for name in names))
    subprocess.run(
        [BINARY, *VALID], check=True, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    )
    files = list(Path("results").iterdir())
    (text,) = {file.read_text() for file in files}
    assert (len(files), len(files) * len(text) > 16 << 20) == (1200, True)
    assert [line.split()[0] for line in text.splitlines()] == [name for name in names for _ in range(25)]


def test_an_id_is_the_whole_name_before_the_extension():
    list_copies("a.rf.1.png", "a.rf.2.png", "a.rf.1.png")
    assert "lists a.rf.1.png again" in darknet(*VALID).err
    lines = Path("results/comp4_det_test_blue disc.txt").read_text().splitlines()
    assert [line.split()[0] for line in lines] == ["a.rf.1", "a.rf.2"]


@pytest.mark.parametrize("kind", ["voc", "coco", "bdd", "kitti"])
def test_two_pictures_with_one_id_are_refused(kind):
    append(DATA, f"eval={kind}\n")
    list_copies("7.png", "images/7.png")
    assert "7.png and images/7.png would both be" in darknet(*VALID, status=1).err
    assert not [path for path in Path("results").rglob("*") if path.is_file()]


def coco_results(key):
    append(DATA, "eval=coco\n")
    darknet(*VALID)
    return list(dict.fromkeys(entry[key] for entry in json.loads(Path("results/coco_results.json").read_text())))


def test_coco_image_ids():
    list_copies("COCO_val2014_000000000042.jpg", "000000000139.jpg", "2007_000027.jpg", "dog.1.jpg")
    assert coco_results("image_id") == [42, 139, "2007_000027", "dog.1"]


@pytest.mark.parametrize(
    ("first", "classes", "unused"),
    [("person", 80, {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}), ("person", 20, set()), ("bolt", 80, set())],
)
def test_only_cocos_classes_get_cocos_categories(first, classes, unused):
    even_model([first, *(f"c{number}" for number in range(1, classes))])
    assert coco_results("category_id") == sorted(set(range(1, classes + len(unused) + 1)) - unused)


def test_json_has_every_box_that_is_printed():
    out = darknet(*TEST, "set/1.png", "-thresh", 0.001, "-out", "found.json").out
    scores = [one["confidence"] for one in json.loads(Path("found.json").read_text())[0]["objects"]]
    assert (len(scores), min(scores) < 0.005) == (out.count("%\n"), True)


def test_the_second_of_two_equal_flags_is_reported():
    result = darknet(*TEST, "set/1.png", "-thresh", 0.97, "-thresh", 0.5)
    assert result.out.endswith("milli-seconds.\nred square: 99%\n")
    assert "-thresh 0.5 is ignored" in result.err
