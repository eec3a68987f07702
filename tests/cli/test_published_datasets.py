"""Datasets in the forms that they are published in."""

import json
import shutil
from pathlib import Path

import pytest
from command import MESSY, model, nightglass
from dataset_forms import (
    CFG,
    NAMES,
    YAML_NAMES,
    assert_said,
    boxes_by_name,
    check,
    coco_of,
    cvat,
    darknet_lists,
    evaluate,
    in_a_subfolder,
    labelimg,
    lay_out,
    noise,
    official_coco,
    pascal_voc,
    picture,
    roboflow_coco,
    roboflow_yolo,
    said,
    swap_classes,
    ultralytics,
    voc_in_any_folders,
    voc_text,
    write,
    yolo_text,
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_is_the_set(dataset):
    report = check(dataset)
    assert [boxes_by_name(report[key]) for key in ("train", "valid")] == [dict.fromkeys(NAMES, n) for n in (3, 1)]
    figures = evaluate(dataset)
    assert [figures[key] for key in ("map", "images", "tp", "fp", "fn")] == [1, 1, 2, 0, 0]
    return report


@pytest.mark.parametrize(
    ("make", "format"),
    [
        (ultralytics, "yaml"),
        (roboflow_yolo, "yaml"),
        (in_a_subfolder, "yaml"),
        (roboflow_coco, "coco"),
        (official_coco, "coco"),
        (pascal_voc, "voc"),
        (voc_in_any_folders, "voc"),
        (labelimg, "yolo"),
        (darknet_lists, "darknet"),
        (cvat, "darknet"),
    ],
)
def test_every_form_is_the_same_dataset(make, format):
    file = make()
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    report = assert_is_the_set(file or "set/")
    assert (report["format"], report["held_out"]) == (format, False)
    assert len(said(report, "warning")) == (make is pascal_voc), report["problems"]  # of its masks
    assert_said(report, "note", "read as", "train 3 images", "valid 1 image", "2 classes")
    if file:
        assert boxes_by_name(check()["train"]) == boxes_by_name(report["train"])
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before


@pytest.mark.parametrize(
    "yaml",
    [
        "path: ../datasets/set # root\ntrain: images/train\nval: images/val\ntest:\n"
        "names:\n  1: blue disc\n  0: red square\n",
        "path: /home/me/set\ntrain: [images/train, ./images/train]\nvalid:\n- images/val/\n"
        "names:\n- red square\n- blue disc",
        "train: 'D:\\set\\images\\train'\r\nval: val.txt\r\nnc: '2'\r\nnames: {red square: 0, blue disc: 1}\r\n",
        "---\nall: &a [“red square”, 'blue disc']\nnames: *a\nTrain: images/train\nval: Images/Val\n"
        "download: |\n  rm -r .\n",
        "train:\u00a0images/train\nval: images/val\nnames: shapes.list\n".encode("utf-16"),
    ],
    ids=range(5),
)
def test_a_data_yaml_as_people_write_it(yaml):
    write("set/val.txt", "./images/val/3.png")
    write("set/shapes.list", "\n".join(NAMES))
    assert said(assert_is_the_set(ultralytics(yaml)), "warning") == []


@pytest.mark.parametrize(
    ("yaml", "parts"),
    [
        ("train: images/train\nnc: 3\n" + YAML_NAMES, ["data.yaml:3", "2 names", "nc is 3"]),
        ("train: images/train\nval: /data/valid/images\n" + YAML_NAMES, ["data.yaml:2", "/data/valid/images"]),
        ("train: images/train\nnames:\n\t0: a\n", ["data.yaml:3", "not tabs"]),
        ('train: "C:\\Users\\me"\n', ["data.yaml:1", "single quotes"]),
        ("train: images/train\nnames:\n  0: a\n  0: b\n", ["data.yaml:4", "class 0"]),
        ("train: images/train\nnames: a, b\n", ["data.yaml:2", "[cat, dog]"]),
        ("train: images/train\nnames: [a]\n", ["0.txt:", "class 1"]),
        (YAML_NAMES, ["names no images"]),
        ("a: " + "[" * 100_000, ["data.yaml:1", "nested more than 64"]),
        ("a: &a [*a]\n", ["data.yaml:1", "alias"]),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)),
            ["aliases", "4194304"],
        ),
        ("#" * (2**22 + 1), ["data.yaml", "4194304"]),
    ],
    ids=range(12),
)
def test_a_wrong_data_yaml(yaml, parts):
    assert_said(check(ultralytics(yaml), status=1), "error", *parts)


def test_json_and_xml_past_the_limit_of_nesting():
    assert_said(check(write("a.json", '{"images":' + "[" * 100_000), status=1), "error", "a.json", "more than 64")
    picture("set/0.png", 0)
    write("set/0.xml", "<annotation>" + "<a>" * 100_000 + "</a>" * 100_000 + "</annotation>")
    assert_said(check(status=1), "error", "0.xml:1", "more than 64")


def test_only_open_elements_count_as_nesting():
    picture("set/0.png", 0)
    flat = "<!-- <a> --><a b='>'/><a><![CDATA[<a>]]></a><?a <a> ?>" * 100
    write("set/0.xml", voc_text(0).replace("<annotation>", "<annotation>" + flat + "<a>" * 63 + "</a>" * 63))
    assert check()["train"]["boxes"] == 2
    write("set/0.xml", "<annotation>\n" + "<a b='/>'>" * 64)  # refused before the parser finds it cut short
    assert_said(check(status=1), "error", "0.xml:2", "more than 64")


def test_a_coco_file_past_the_limit_of_entries():
    file = write("a.json", '{"info": "\\"[", "annotations": [' + "{}," * (2**23 + 1))
    assert_said(check(file, status=1), "error", "a.json", "more than 8388608 entries")


def test_xml_entities_read_no_file():
    picture("set/0.png", 0)
    entity = f'<!DOCTYPE annotation [<!ENTITY a SYSTEM "{Path(write("secret", "password")).absolute()}">]>'
    write("set/0.xml", entity + voc_text(0).replace("red square", "&a;"))
    assert sorted(boxes_by_name(check()["train"])) == ["&a;", "blue disc"]


def diamond(c, x, y, w, h):
    return c, x - w / 2, y, x, y - h / 2, x + w / 2, y, x, y + h / 2


@pytest.mark.parametrize(
    ("more", "change"),
    [
        ("", diamond),
        ("", lambda *row: (*row, 0.5, 0.5, 2, 0, 0, 0)),
        ("kpt_shape: [2, 2]\n", lambda *row: (*row, 0.1, 0.2, 0.3, 0.4)),
    ],
)
def test_outlines_and_keypoints_give_their_boxes(more, change):
    yaml = "train: images/train\nval: images/val\n" + YAML_NAMES + more
    report = assert_is_the_set(ultralytics(yaml, lambda n: yolo_text(n, change)))
    assert any("outlines" in note for note in said(report, "note")) == (change is diamond)


def test_coco_crowds_count_for_nothing_and_outlines_serve_as_boxes():
    lay_out("set/images/{n}.png")
    coco = coco_of(range(4), file_name="C:\\photos\\{}.png")
    coco["annotations"][0] |= {"iscrowd": 1, "segmentation": {"counts": [5, 7, 9, 2, 2, 2], "size": [96, 128]}}
    left, top, width, height = coco["annotations"][1].pop("bbox")
    coco["annotations"][1]["segmentation"] = [[left, top, left + width, top, left, top + height]]
    figures = evaluate(write("set/result.json", json.dumps(coco)), "--split", "all")
    assert [figures[key] for key in ("images", "ap50", "tp", "fn")] == [4, 1, 7, 0]


def test_the_split_of_a_named_file_is_scored():
    roboflow_coco()
    assert evaluate("set/train/_annotations.coco.json")["images"] == 3
    assert [evaluate("set", "--split", split)["images"] for split in ("train", "all")] == [3, 4]
    assert "has no test split" in nightglass("eval", "set", *model(), "--split", "test", status=1).err


def test_the_table_has_all_three_splits():
    lay_out("set/{split}/{n}.png", "set/{split}/{n}.txt", splits={"train": [0, 1], "valid": [2], "test": [3]})
    heading, first = nightglass("check", "set").out.splitlines()[:2]
    assert (heading.count("images"), first.split()) == (3, list("00221111"))


def test_a_test_split_serves_where_there_is_no_other():
    lay_out("set/{split}/{n}.png", "set/{split}/{n}.txt", splits={"train": [0, 1, 2], "test": [3]})
    assert_said(check(), "note", "test split set/test serves")
    assert [(row["name"], row["truths"]) for row in evaluate()["classes"]] == [(name, 1) for name in NAMES]
    assert evaluate("set", "--split", "test")["images"] == 1


def test_a_test_split_without_labels_does_not_serve():
    file = ultralytics("train: images/train\ntest: images/val\n" + YAML_NAMES)
    shutil.rmtree("set/labels/val")
    report = check(file)
    assert (report["held_out"], report["valid"]["images"]) == (True, 1)
    assert_said(report, "note", "has no labels, so there is no test split")


def test_images_are_held_out_only_from_a_run_that_trained_on_the_others():
    lay_out("set/{n}.png")
    file = write("set/all.json", json.dumps(coco_of(range(4))))
    assert [evaluate(file, *more)["images"] for more in ([], ["--split", "valid"])] == [4, 1]

    nightglass("prepare", file, *model()[:3], "--device", "cpu", "--out", "run")
    for n in range(4):
        noise(f"other/{n}", n, [0, 1])
    shutil.copytree("run/model_dataset/train", "seen")

    def images(dataset):
        run = ["run/model.cfg", "--weights", "run/model_start.weights", "--device", "cpu"]
        return nightglass("eval", dataset, *run, "--json").only["images"]

    assert [images(dataset) for dataset in (file, "other", "seen")] == [1, 4, 3]
    Path("run/model_split.txt").unlink()
    assert images(file) == 1


def test_eval_leaves_out_a_broken_image_with_its_wrong_labels():
    ultralytics()
    write("set/images/val/9.png", "no picture")
    for labels in [yolo_text(0), "7 0.5 0.5"]:
        write("set/labels/val/9.txt", labels)
        figures = evaluate()
        assert (figures["images"], figures["map"]) == (1, 1)
        assert_said(figures, "warning", "cannot be read", "9.png")


def test_eval_compares_the_stated_size_with_the_image():
    lay_out("set/{n}.png")
    coco = coco_of(range(4))
    plain = evaluate(write("set/all.json", json.dumps(coco)))
    for image in coco["images"]:
        image |= {"width": 4 * 128, "height": 4 * 96}
    for annotation in coco["annotations"]:
        annotation["bbox"] = [4 * value for value in annotation["bbox"]]
    scaled = evaluate(write("set/all.json", json.dumps(coco)))
    assert_said(scaled, "warning", "another size", "512x384", "set/0.png")
    assert (scaled["map"], scaled["truths_by_size"]) == (1, plain["truths_by_size"])

    lay_out("voc/{n}.png", "voc/{n}.xml", voc_text)
    write("voc/1.xml", voc_text(1).replace("<object>", "<size><width>96</width><height>128</height></size><object>", 1))
    assert "1.xml: gives the size 96x128" in nightglass("eval", "voc", *model(), status=1).err


def test_a_list_of_categories_is_no_coco_file_and_one_without_annotations_is_named():
    labelimg()
    write("set/notes.json", '{"categories": [{"id": 0, "name": "red square"}]}')  # as Label Studio exports
    assert said(check(), "warning") == []
    lay_out("coco/{n}.png")
    write("coco/train.json", json.dumps(coco_of(range(3))))
    write("coco/val.json", json.dumps(coco_of([3]) | {"annotations": []}))
    assert_said(check("coco"), "note", "val.json: has no annotations")


def test_an_unknown_class_comes_with_the_file_that_lacks_it():
    lay_out("set/{n}.png", "set/{n}.xml", voc_text)
    write("set/predefined_classes.txt", "dog\ncat\n")
    assert_said(check(status=1), "note", "predefined_classes.txt: gives the classes: dog, cat")


def test_a_model_without_names_is_told_the_order_that_it_gets():
    pascal_voc()
    cfg, weights = write("net.cfg", CFG.read_bytes()), write("net.weights", model()[2].read_bytes())
    figures = nightglass("eval", "set", cfg, "--weights", weights, "--device", "cpu", "--json").only
    assert_said(figures, "warning", "taken as blue disc", "--names")


def test_plots_stay_out_of_the_folders_of_all_splits():
    result = nightglass("eval", ultralytics(), *model(), "--plots", "set/images/train/plots", status=2)
    assert "belong to the dataset" in result.err


def test_classes_are_matched_by_name():
    yaml = "train: images/train\nval: images/val\nnames: [Blue_Disc, {}]\n"
    file = ultralytics(yaml.format("red square"), lambda n: yolo_text(n, swap_classes))
    figures = evaluate(file)
    assert (figures["map"], [row["name"] for row in figures["classes"]]) == (1, ["Blue_Disc", "red square"])

    figures = evaluate(write(file, yaml.format("cat")))
    assert [figures[key] for key in ("map", "tp", "fp", "fn")] == [0.5, 1, 0, 1]
    assert_said(figures, "warning", "no class called cat")

    write(file, yaml.format("cat, dog").replace("Blue_Disc", "cow"))
    assert "has none of them: red square, blue disc" in nightglass("eval", file, *model(), status=1).err


@pytest.mark.parametrize(
    ("make", "path", "text", "parts"),
    [
        (ultralytics, "set/colab.yaml", YAML_NAMES, ["set/colab.yaml and set/data.yaml", "Name one"]),
        (roboflow_coco, "set/train/old.json", json.dumps(coco_of([0])), ["coco.json and set/train/old.json"]),
        (labelimg, "set/train/classes.txt", "blue disc", ["train/classes.txt and set/val/classes.txt", "--names"]),
        (voc_in_any_folders, "set/train_xml/0.xml", voc_text(0), ["train_annots/0.xml or set/train_xml/0.xml"]),
        (lambda: picture("set/0.png", 0), "set/0.json", '{"shapes": []}', ["no labels", "0.json is LabelMe's"]),
        (lambda: None, "set/photos.zip", "PK", ["no images", "Unpack set/photos.zip"]),
    ],
    ids=range(6),
)
def test_what_is_ambiguous_or_unknown_is_named(make, path, text, parts):
    make()
    write(path, text)
    assert_said(check(status=1), "error", *parts)


def test_a_run_and_drawn_copies_in_the_folder_do_not_join_it():
    lay_out("set/{n}.png", "set/{n}.txt")
    first = check()
    nightglass("detect", *model(), "set", "--draw", "set/drawn")
    shutil.copytree(MESSY / "set", "set/run/images")
    write("set/run/model.cfg", "[net]")
    write("set/run/model.data", "train=images")
    assert check() == first


def test_a_cfg_and_weights_beside_labelled_images_do_not_hide_them():
    labelimg()
    write("set/val/my.cfg", "[net]")
    write("set/val/my.weights", "")
    assert_is_the_set("set")


def test_a_folder_beside_that_for_training():
    lay_out("set/{split}/{n}.png", "set/{split}/{n}.txt", splits={"train": [0, 1, 2], "eval": [3]})
    assert (check()["held_out"], check()["valid"]["images"]) == (False, 1)
    Path("set/eval").rename("set/more")
    assert_said(check(), "note", "1 image outside set/train", "join those for training")


@pytest.mark.parametrize("names", ["data.yaml", "classes.txt"])
def test_the_folder_of_a_split_takes_the_names_above_it(names):
    lay_out("set/{split}/images/{n}.png", "set/{split}/labels/{n}.txt", lambda n: yolo_text(n, swap_classes))
    write(f"set/{names}", f"names: {NAMES[::-1]}\ntrain: gone\n" if names == "data.yaml" else "\n".join(NAMES[::-1]))
    assert [evaluate(folder)["map"] for folder in ("set/val", "set/val/images/")] == [1, 1]


def test_a_missing_voc_file_is_called_one():
    pascal_voc()
    Path("set/VOC2007/Annotations/1.xml").unlink()
    assert_said(check(), "warning", "without a label file", "Annotations/1.xml")


def test_anchors_and_quantize_take_a_dataset():
    file = ultralytics()
    assert nightglass("anchors", file, "--count", 2, "--json").only["boxes_by_class"] == [3, 3]
    arguments = [*model()[:-2], file, "--data", file, "--output", "a.calibration", "--json"]
    result = nightglass("quantize", *arguments).only
    assert (result["images"], result["map_before"]) == (3, 1)
