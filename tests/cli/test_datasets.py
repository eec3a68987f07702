"""check, eval and anchors, on a copy of the messy examples."""

import json
import shutil
from pathlib import Path

import pytest
from command import MESSY, nightglass

CLEAN_IMAGES = [f"set/{n}.png" for n in range(4)]
MODEL = ["cfg/clean.cfg", "--weights", "weights/clean.weights", "--device", "cpu"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    copy = shutil.copytree(MESSY, tmp_path / "messy", copy_function=shutil.copyfile)
    monkeypatch.chdir(copy)
    return copy


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return path


def data(images=None, **changes):
    """A .data file like the clean one. A key that is None is left out."""
    listed = write("my.txt", "\n".join(images)) if images else "lists/clean.txt"
    entries = {"classes": 2, "train": listed, "valid": listed, "names": "names/clean.names"} | changes
    return write("my.data", "".join(f"{key}={value}\n" for key, value in entries.items() if value is not None))


def check(file="data/clean.data", cfg="cfg/clean.cfg", *arguments, status=0):
    return nightglass("check", file, cfg, "--json", *arguments, status=status).only


def evaluate(file="data/clean.data", *arguments):
    return nightglass("eval", file, *MODEL, "--json", *arguments).only


def said(report, severity):
    return [text for problem in report["problems"] if problem["severity"] == severity for text in problem["messages"]]


def assert_said(report, severity, *parts):
    assert any(all(part in text for part in parts) for text in said(report, severity)), report["problems"]


def assert_clean(file):
    report = check(file)
    assert (report["ok"], said(report, "warning")) == (True, [])
    assert [(row["name"], row["boxes"]) for row in report["train"]["classes"]] == [("red square", 4), ("blue disc", 4)]
    figures = evaluate(file)
    assert [figures[key] for key in ("map", "ap50", "images", "tp", "fn")] == [1, 1, 4, 8, 0]


def test_comments_quotes_backslashes_and_a_folder():
    shutil.copytree("set", "set #2/all")
    text = '; notes\nClasses = 2 # shapes\ntrain=set #2/all\nvalid="lists\\clean.txt"\nnames=names/clean.names\n'
    assert_clean(write("my.data", text))


def test_works_from_anywhere_and_changes_nothing(folder):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in folder.parent.rglob("*")}

    file = folder / data(backup="not/yet")
    before = contents()
    nightglass("check", file, folder / "cfg/clean.cfg", cwd=folder.parent)
    nightglass("anchors", file, cwd=folder.parent)
    weights = ["--weights", folder / "weights/clean.weights"]
    assert "mAP@0.5 1.0000" in nightglass("eval", file, folder / "cfg/clean.cfg", *weights, cwd=folder.parent).out
    assert contents() == before


def test_the_working_folder_comes_first():
    write("data/lists/clean.txt", "set/0.png")
    assert check()["train"]["images"] == 4


@pytest.mark.parametrize(
    ("image", "summary", "warning"),
    [
        ("labels/empty.png", {"images": 5, "backgrounds": 1}, None),
        ("labels/absent.png", {"images": 5, "backgrounds": 1}, ["my.txt:5", "tried labels/absent.txt"]),
        ("labels/over-the-edge.png", {"boxes": 11, "boxes_over_edge": 1}, None),
        ("labels/zero-size.png", {"boxes": 10}, ["zero-size.txt:3", "width is zero"]),
        ("set/gone.png", {"images": 4, "left_out": 1}, ["my.txt:5", "set/gone.png", "No such file"]),
        ("images/cut-short.jpg", {"images": 4, "left_out": 1, "boxes": 8}, ["my.txt:5", "cut-short.jpg"]),
        ("set/0.png", {"images": 5}, ["my.txt:5", "set/0.png"]),
    ],
)
def test_a_fifth_image(image, summary, warning):
    write("images/cut-short.txt", "these labels are left out with their image")
    file = data([*CLEAN_IMAGES, image])
    report = check(file)
    assert report["train"].items() >= summary.items()
    assert len(said(report, "warning")) == (warning is not None)
    if warning:
        assert_said(report, "warning", *warning)
        assert_said(evaluate(file), "warning", *warning)


@pytest.mark.parametrize(
    ("changes", "parts"),
    [
        ({"images": ["labels/class-from-one.png"]}, ["class-from-one.txt:2", "class 2", "0 to 1"]),
        ({"images": ["labels/pixels.png"]}, ["pixels.txt:1", "26", "0 to 1"]),
        ({"images": ["labels/six-columns.png"]}, ["six-columns.txt:1", "6 fields"]),
        ({"images": ["labels/absent.png", "labels/empty.png"]}, ["my.txt", "no image has a box"]),
        ({"images": ["gone.png", "images/empty.jpg"]}, ["my.txt", "no usable image; 2 tried"]),
        ({"valid": "lists/empty.txt"}, ["lists/empty.txt", "no images"]),
        ({"classes": 3}, ["my.data:1: classes=3", "cfg/clean.cfg", "2 classes"]),
        ({"classes": "two"}, ["my.data:1", "whole number"]),
        ({"names": "names/too-few.names"}, ["too-few.names: has 1 name", "cfg/clean.cfg", "2 classes"]),
        ({"difficult": "lists/one-missing.txt"}, ["has 5 entries", "has 4"]),
    ],
)
def test_errors_of_check_and_eval(changes, parts):
    file = data(**changes)
    assert_said(check(file, status=1), "error", *parts)
    refusal = nightglass("eval", file, *MODEL, status=1)
    assert refusal.out == ""
    assert all(part in refusal.err for part in parts), refusal.err


def test_a_missing_file_names_both_places(folder):
    report = check(write("data/my.data", "train=gone.txt\nvalidation=lists/clean.txt"), status=1)
    assert_said(report, "error", "my.data:1", str(folder / "gone.txt"), str(folder / "data/gone.txt"))
    assert_said(report, "warning", "my.data:2", "Did you mean valid?")


def test_no_valid_entry():
    assert_said(check("data/no-valid.data"), "note", "no valid entry")
    assert "no-valid.data: has no valid entry" in nightglass("eval", "data/no-valid.data", *MODEL, status=1).err
    assert evaluate("data/no-valid.data", "--list", "lists/crlf.txt")["map"] == 1


@pytest.mark.parametrize("backup", ["set/0.txt", "set/0.txt/", "set/0.txt/below"])
def test_a_backup_that_cannot_be_a_folder(backup):
    assert_said(check(data(backup=backup), status=1), "error", "my.data:5", "set/0.txt is a file")


@pytest.mark.parametrize(
    ("cfg", "weights", "severity", "parts"),
    [
        ("batch-one", None, "error", ["batch=1 on line", "batch=64"]),
        ("both-batch-blocks", None, "error", ["batch=1 on line 3"]),
        ("subdivisions-over-batch", None, "warning", ["subdivisions=64", "The batch used is 16"]),
        ("typo-key", None, "warning", [":12:", "learning_rate"]),
        ("filters-mismatch", None, "error", ["255", "21"]),
        ("clean", "backbone.conv.3", "note", ["Layers 0 to 2 would be loaded"]),
        ("clean", "too-long.weights", "warning", ["41620", "41416", "Layers 0 to"]),
        ("clean", "cut-short.weights", "error", ["30001", "41416", "ends in layer"]),
        ("clean", "finished.weights", "error", ["2000000", "max_batches=200", "--clear"]),
        ("clean", "nan.weights", "error", ["layer 0"]),
        ("clean", "web-page.weights", "error", ["HTML"]),
    ],
)
def test_what_concerns_training(cfg, weights, severity, parts):
    arguments = ["--weights", f"weights/{weights}"] if weights else []
    report = check("data/clean.data", f"cfg/{cfg}.cfg", *arguments, status=int(severity == "error"))
    assert_said(report, severity, *parts)
    assert report["train"]["boxes"] == 8


def test_clear_resets_the_counter():
    assert check("data/clean.data", "cfg/clean.cfg", "--weights", "weights/finished.weights", "--clear")["ok"]


def test_all_problems_come_at_once_with_counts():
    images = ["labels/pixels.png", "labels/six-columns.png", *[f"gone{n}.png" for n in range(12)]]
    file = data(images, names="names/too-few.names", backup="set/0.txt")
    result = nightglass("check", file, "cfg/both-batch-blocks.cfg", "--weights", "weights/nan.weights", status=1)
    for part in ["batch=16 on line 6", "nan.weights", "too-few", "pixels.txt:2", "12 in all", "and 2 more"]:
        assert part in result.err
    assert result.out.endswith("8 errors, 14 warnings\n")


def test_swapped_arguments():
    result = nightglass("check", "cfg/clean.cfg", "data/clean.data", status=1)
    assert result.err.count("Check the order of the arguments") == 2


def test_difficult_objects_count_for_nothing():
    square, disc = Path("labels/clean.txt").read_text().splitlines()
    write("labels/clean.txt", f"{square}\n1 0.1 0.1 0.1 0.1")
    write("hard/1.txt", disc)
    assert evaluate(data(["labels/clean.png"]))["fp"] == 1
    assert evaluate(data(["labels/clean.png"], difficult=write("hard.txt", "hard/1.png")))["fp"] == 0


def instances(**changes):
    boxes = [(9, [12, 50, 29, 29]), (4, [83, 38, 33, 33])]
    return {
        "categories": [{"id": 9}, {"id": 4}],
        "images": [{"id": "a", "file_name": "val/absent.png", "width": 128, "height": 96}],
        "annotations": [
            {"id": n, "image_id": "a", "category_id": category, "bbox": box, "segmentation": {"size": [1, 2]}}
            for n, (category, box) in enumerate(boxes)
        ],
    } | changes


def test_annotations_serve_without_label_files():
    shutil.copyfile("labels/clean.png", "labels/absent.png")
    figures = evaluate(data(["labels/absent.png"]), "--annotations", write("a.json", json.dumps(instances())))
    assert figures == evaluate(data(["labels/clean.png"])) | {
        "average_iou": figures["average_iou"],
        "classes": figures["classes"],
    }


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ('{"images": [', "is not JSON"),
        ('[{"image_id": 1, "bbox": [1, 2, 3, 4]}]', "expected a COCO instances file"),
        (json.dumps(instances(categories=[{"id": 9}])), "has 1 categories"),
        (json.dumps(instances(images=[{"id": "a", "file_name": "b.png"}])), "has 0 images of that file_name"),
        (json.dumps(instances(images=[{"id": "a", "file_name": "absent.png", "width": 96, "height": 128}])), "exif"),
    ],
)
def test_wrong_annotations(text, part):
    arguments = [data(["labels/absent.png"]), *MODEL, "--annotations", write("a.json", text)]
    assert part in nightglass("eval", *arguments, status=1).err


def coco_of_the_set(categories):
    images = [{"id": n, "file_name": f"{n}.png", "width": 128, "height": 96} for n in range(4)]
    annotations = []
    for n in range(4):
        for line in Path(f"set/{n}.txt").read_text().splitlines():
            class_id, x, y, w, h = map(float, line.split())
            box = [(x - w / 2) * 128, (y - h / 2) * 96, w * 128, h * 96]
            category = categories.index(["red square", "blue disc"][int(class_id)])
            annotations.append({"id": len(annotations), "image_id": n, "category_id": category, "bbox": box})
    named = [{"id": n, "name": name} for n, name in enumerate(categories)]
    return {"images": images, "annotations": annotations, "categories": named}


@pytest.mark.parametrize("categories", [["blue disc", "red square"], ["shapes", "red square", "blue disc"]])
def test_categories_are_matched_by_name(categories):
    figures = evaluate("data/clean.data", "--annotations", write("a.json", json.dumps(coco_of_the_set(categories))))
    assert (figures["ap50"], figures["problems"]) == (1, [])


@pytest.mark.parametrize(
    ("convert", "status", "part"),
    [
        (lambda x, y, w, h: [x, y, x + w, y + h], 0, "reach far outside"),
        (lambda x, y, w, h: [x / 128, y / 96, w / 128, h / 96], 1, "in fractions"),
    ],
)
def test_annotations_in_another_convention(convert, status, part):
    coco = coco_of_the_set(["red square", "blue disc"])
    for annotation in coco["annotations"]:
        annotation["bbox"] = convert(*annotation["bbox"])
    arguments = ["data/clean.data", *MODEL, "--annotations", write("a.json", json.dumps(coco))]
    assert part in nightglass("eval", *arguments, status=status).err


def rewrite_labels(change):
    for path in Path("set").glob("*.txt"):
        rows = [change(*map(float, line.split())) for line in path.read_text().splitlines()]
        write(path, "".join(" ".join(map(str, row)) + "\n" for row in rows if row))


def test_labels_that_are_corners():
    rewrite_labels(lambda n, x, y, w, h: (n, x - w / 2, y - h / 2, x + w / 2, y + h / 2))
    assert_said(check(), "warning", "clean.txt", "as corners would")


def test_a_class_without_a_truth_is_named():
    rewrite_labels(lambda *row: row if row[0] == 0 else None)
    figures = evaluate()
    assert (figures["map"], figures["ap50"]) == (0.5, 1)
    assert_said(figures, "warning", "class 1 (blue disc)")


def test_names_in_another_order_than_the_models():
    write("cfg/clean.names", "blue disc\nred square\n")
    rewrite_labels(lambda n, *box: (1 - n, *box))
    figures = evaluate()
    assert figures["map"] == 1
    assert_said(figures, "warning", "cfg/clean.names in another order", "by name")


def test_a_broken_image_with_right_labels_is_left_out():
    shutil.copyfile("labels/clean.txt", "images/cut-short.txt")
    figures = evaluate(data([*CLEAN_IMAGES, "images/cut-short.jpg"]))
    assert [figures[key] for key in ("map", "images", "tp", "fn")] == [1, 4, 8, 0]
    assert_said(figures, "warning", "my.txt:5", "cut-short.jpg", "cut short")
    assert "no usable image; 1 tried" in nightglass("eval", data(["images/cut-short.jpg"]), *MODEL, status=1).err


def test_plots_neither_replace_nor_join_the_images():
    shutil.copyfile("set/0.png", "set/all.png")
    shutil.copyfile("set/0.txt", "set/all.txt")
    for file, plots in [(data(["set/all.png"]), "set"), (write("folder.data", "valid=set"), "set/plots")]:
        nightglass("eval", file, *MODEL, "--plots", plots, status=2)
    assert Path("set/all.png").read_bytes() == Path("set/0.png").read_bytes()
    assert not Path("set/plots").exists()


def test_plots():
    evaluate("data/clean.data", "--plots", "new/plots", "--names", write("odd.names", "../red square\n円"))
    plots = {path.name: path.read_bytes() for path in Path("new/plots").iterdir()}
    assert sorted(plots) == ["0-red-square.png", "1.png", "all.png"]
    assert len(set(plots.values())) == 3
    assert all(plot.startswith(b"\x89PNG") for plot in plots.values())


def test_a_classifier():
    """The network has no weights: it ranks red, green and blue by how much of each an image has."""
    cfg = write("rgb.cfg", "[net]\nbatch=2\nmax_batches=9\nwidth=2\nheight=2\nchannels=3\n[avgpool]\n[softmax]\n")
    pixels = {"red/1": "9 5 1", "red/2": "5 9 1", "blue/1": "9 5 1", "blue/2": "1 5 9", "grey/1": "5 5 5"}
    images = [write(f"{name}.ppm", "P3 2 2 9\n" + f"{pixel}\n" * 4) for name, pixel in pixels.items()]
    file = data(images, classes=3, names=None, labels=write("rgb.list", "red\ngreen\nblue"), top=2)
    report = check(file, cfg)
    assert [row["images"] for row in report["train"]["classes"]] == [2, 0, 2]
    assert_said(report, "warning", "my.txt:5", "none of the labels")
    figures = nightglass("eval", file, cfg, "--json").only
    assert [figures[key] for key in ("images", "top1", "topk", "k")] == [4, 0.5, 0.75, 2]
    assert "top-3" in nightglass("eval", file, cfg, "--top", 3).out


def test_a_class_comes_from_a_word_below_the_shared_folders():
    cfg = write("two.cfg", "[net]\nbatch=2\nmax_batches=9\ninputs=2\n[softmax]\n")
    labels = write("pets.list", "cat\ndog")

    def counted(*names):
        images = [write(f"home/cat/set/{name}.ppm", "P3 1 1 9 1 2 3\n") for name in names]
        report = check(data(images, names=None, labels=labels), cfg)
        return [row["images"] for row in report["train"]["classes"]], report

    counts, report = counted("cats/1", "dog/1", "bird/1", "vacation/bird/1")
    assert counts == [1, 1]
    assert_said(report, "warning", "my.txt:4", "vacation/bird/1.ppm", "none of the labels")
    assert counted("a/1", "b/1")[0] == [2, 0]


def test_anchors_repeat_and_can_be_pasted():
    def anchors(*arguments):
        return nightglass("anchors", "data/clean.data", "--count", 3, "--size", "64x64", *arguments)

    found = [anchors("--json", "--seed", seed).only for seed in range(6)]
    assert anchors("--json", "--seed", 5, "--threads", 1).only == found[5]
    assert len({one["cfg_line"] for one in found}) > 1
    assert (found[0]["boxes_by_class"], len(found[0]["anchors"])) == ([4, 4], 3)
    head = "[net]\nwidth=64\nheight=64\nchannels=21\n[yolo]\nclasses=2\n"
    assert nightglass("info", write("my.cfg", head + anchors().out), "--json").only["warnings"] == []
    assert "pixels.txt:1" in nightglass("anchors", data(["labels/pixels.png"]), status=1).err


SQUARE, DISC = ("red square", 12, 51, 41, 80), ("blue disc", 83, 39, 116, 72)


def voc(*objects, size=(128, 96), more=""):
    """The first object is on line 3. `more` goes into the last."""
    lines = ["<annotation>", "<size><width>{}</width><height>{}</height></size>".format(*size) if size else ""]
    corners = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    for one in objects:
        lines.append(f"<object><name>{one[0]}</name>{more * (one is objects[-1])}{corners.format(*one[1:])}</object>")
    return "\n".join([*lines, "</annotation>\n"])


def voc_data(text, image="voc/a.png", labels="voc/a.xml", **changes):
    shutil.copyfile("images/clean.png", write(image, ""))
    Path(write(labels, "")).write_bytes(text if isinstance(text, bytes) else text.encode())
    return data([image], **changes)


def hits(file):
    figures = evaluate(file)
    return figures["tp"], figures["fp"], figures["fn"]


@pytest.mark.parametrize(
    ("image", "labels"), [("voc/JPEGImages/a.png", "voc/Annotations/a.xml"), ("voc/images/a.png", "voc/labels/a.xml")]
)
def test_voc_files_are_found_and_txt_files_win(image, labels):
    file = voc_data(voc(SQUARE, DISC), image, labels)
    assert hits(file) == (2, 0, 0)
    write(image.replace(".png", ".txt"), "0 0.203 0.677 0.234 0.312\n")
    assert hits(file) == (1, 1, 0)


@pytest.mark.parametrize(
    "text",
    [
        voc(SQUARE, DISC, size=None),
        voc(SQUARE, DISC, size=(0, 0)),
        voc(("red square", 23, 101, 82, 160), ("blue disc", 165, 77, 232, 144), size=(256, 192)),
        voc((" Red&#32;Square\n", "12.0", 51, 41, 80), DISC, more="<part><name>hand</name></part>"),
        ('<?xml version="1.0"?>\n' + voc(SQUARE, DISC)).encode("utf-8-sig"),
        voc(SQUARE, DISC).replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=["no size", "size 0", "resized", "typed", "byte-order mark", "UTF-16"],
)
def test_voc_files_as_tools_write_them(text):
    file = voc_data(text)
    assert hits(file) == (2, 0, 0)
    anchors = nightglass("anchors", file, "--count", 2, "--size", "128x96", "--json").only["anchors"]
    assert anchors == [pytest.approx([30, 30]), pytest.approx([34, 34])]


def test_difficult_voc_objects_count_neither_way():
    assert hits(voc_data(voc(SQUARE, DISC, more="<difficult>1</difficult>"))) == (1, 0, 0)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (voc(SQUARE, ("cat", 1, 1, 9, 9)), ["a.xml:4", "cat", "red square, blue disc"]),
        ('<!DOCTYPE annotation [<!ENTITY a "red square">]>' + voc(("&a;", 1, 1, 9, 9)), ["a.xml:3", "&a;"]),
        (voc(("red square", 1, "NaN", 9, 9)), ["a.xml:3", "<ymin>", "NaN"]),
        (voc(("red square", 9, 1, 3, 9)), ["a.xml:3", "from 9,1 to 3,9"]),
        (voc(("red square", 0.1, 0.1, 0.5, 0.5)), ["a.xml:3", "fractions"]),
        (voc(SQUARE).replace("bndbox", "polygon"), ["a.xml:3", "<bndbox>"]),
        (voc(SQUARE, more="<difficult>hard</difficult>"), ["a.xml:3", "0 or 1"]),
        (voc(SQUARE, size=(-1, 96)), ["a.xml:2", "<width>"]),
        (voc(SQUARE, size=(96, 128)), ["a.xml", "96x128", "EXIF"]),
        (voc(SQUARE, DISC)[:-30], ["a.xml:4", "XML"]),
        ("<annotations/>", ["a.xml:1", "<annotation>"]),
    ],
    ids=range(11),
)
def test_wrong_voc_files(text, parts):
    assert_said(check(voc_data(text), status=1), "error", *parts)


def test_voc_files_need_names():
    assert_said(check(voc_data(voc(SQUARE), names=None), status=1), "error", "a.xml:3", "`names`")
