"""Writes datasets in their published forms, from the four pictures that the small detector knows, and checks them."""

import json
import os
import random
from pathlib import Path

from command import MESSY, model, nightglass

NAMES = ["red square", "blue disc"]
CFG = MESSY / "cfg/clean.cfg"
SPLITS = {"train": [0, 1, 2], "val": [3]}
YAML_NAMES = "names: [red square, blue disc]\n"


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def picture(path, n):
    return write(path, (MESSY / f"set/{n}.png").read_bytes())


def noise(path, seed, labels, scale=1, brighter=0):
    """Coloured squares, which only the same seed repeats."""
    colours = random.Random(seed)
    cells = [[bytes(colours.randrange(250) + brighter for _ in range(3)) for _ in range(12)] for _ in range(12)]
    lines = [b"".join(cell * scale for cell in row) * scale for row in cells]
    write(f"{path}.ppm", f"P6 {12 * scale} {12 * scale} 255\n".encode() + b"".join(lines))
    write(f"{path}.txt", "".join(f"{c} 0.5 0.5 0.4 0.4\n" for c in labels))


def rows(n):
    lines = (MESSY / f"set/{n}.txt").read_text().splitlines()
    return [(int(line.split()[0]), *map(float, line.split()[1:])) for line in lines]


def pixels(n):
    return [(NAMES[c], (x - w / 2) * 128, (y - h / 2) * 96, w * 128, h * 96) for c, x, y, w, h in rows(n)]


def yolo_text(n, change=lambda *row: row):
    return "".join(" ".join(map(str, change(*row))) + "\n" for row in rows(n))


def swap_classes(c, *box):
    return 1 - c, *box


def voc_text(n):
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    objects = [
        f"<object><name>{c}</name>{box.format(x + 1, y + 1, x + w, y + h)}</object>" for c, x, y, w, h in pixels(n)
    ]
    return f"<annotation>{''.join(objects)}</annotation>"


def coco_of(numbers, categories=NAMES, first_id=1, file_name="{}.png"):
    boxes = [(n, name, box) for n in numbers for name, *box in pixels(n)]
    return {
        "images": [{"id": n, "file_name": file_name.format(n), "width": 128, "height": 96} for n in numbers],
        "annotations": [
            {"id": i, "image_id": n, "category_id": categories.index(name) + first_id, "bbox": box}
            for i, (n, name, box) in enumerate(boxes)
        ],
        "categories": [
            {"id": i, "name": name, "supercategory": "none" if name == "shapes" else "shapes"}
            for i, name in enumerate(categories, first_id)
        ],
    }


def lay_out(images, labels=None, text=yolo_text, splits=SPLITS):
    for split, numbers in splits.items():
        for n in numbers:
            picture(images.format(split=split, n=n), n)
            if labels:
                write(labels.format(split=split, n=n), text(n))


def ultralytics(yaml="train: images/train\nval: images/val\n" + YAML_NAMES, text=yolo_text):
    lay_out("set/images/{split}/{n}.png", "set/labels/{split}/{n}.txt", text)
    return write("set/data.yaml", yaml)


def roboflow_yolo():
    lay_out("set/{split}/images/{n}.png", "set/{split}/labels/{n}.txt", splits={"train": [0, 1, 2], "valid": [3]})
    picture("train/images/of another dataset.png", 0)
    write("set/data.yaml", "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2\n" + YAML_NAMES)


def roboflow_coco():
    lay_out("set/{split}/{n}.png")
    for split, categories in [("train", NAMES), ("val", NAMES[::-1])]:
        coco = coco_of(SPLITS[split], ["shapes", *categories], 0)
        write(f"set/{split}/_annotations.coco.json", json.dumps(coco))
    return "set/val/_annotations.coco.json"


def official_coco():
    lay_out("set/{split}2017/{n}.png")
    for split, numbers in SPLITS.items():
        for task in ["instances", "person_keypoints"]:
            write(f"set/annotations/{task}_{split}2017.json", json.dumps(coco_of(numbers), indent=1).encode("utf-16"))
    return "set/annotations/instances_val2017.json"


def pascal_voc():
    lay_out("set/VOC2007/JPEGImages/{n}.png", "set/VOC2007/Annotations/{n}.xml", voc_text)
    lay_out("set/VOC2007/SegmentationClass/{n}.png")
    lists = {"Main/train": "0\n1\n2", "Main/val": "3\r\n", "Main/trainval": "0\n1\n2\n3", "Layout/val": "0 1"}
    for name, text in (lists | {"Main/disc_val": "0 -1"}).items():
        write(f"set/VOC2007/ImageSets/{name}.txt", text)


def voc_in_any_folders():
    lay_out("set/{split}_img/{n}.png", "set/{split}_annots/{n}.xml", voc_text)


def labelimg():
    lay_out("set/{split}/{n}.png", "set/{split}/{n}.txt")
    write("set/train/classes.txt", "red square\n")
    write("set/val/classes.txt", "\ufeffred square\r\nblue disc\r\n")


def darknet_lists():
    lay_out("set/obj/{n}.png", "set/obj/{n}.txt")
    write("set/obj.names", "\n".join(NAMES))
    for split, numbers in SPLITS.items():
        write(f"set/{split}.txt", "".join(f"C:\\darknet\\data\\obj\\{n}.png\n" for n in numbers))
    return "set/val.txt"


def cvat():
    darknet_lists()
    write("set/obj.data", "classes = 2\ntrain = data/train.txt\nvalid = data/val.txt\nnames = data/obj.names\n")


def in_a_subfolder():
    ultralytics()
    picture("set/example.png", 0)
    write("set/yolov5s.yaml", "nc: 80\nbackbone: []\n")
    Path("set/unpacked").mkdir()
    for name in ["images", "labels", "data.yaml"]:
        Path("set", name).rename(f"set/unpacked/{name}")


def check(dataset="set", *arguments, status=0):
    return nightglass("check", dataset, *arguments, "--json", status=status).only


def evaluate(dataset="set", *arguments, **files):
    return nightglass("eval", dataset, *model(**files), "--json", *arguments).only


def said(report, severity):
    problems = [problem for problem in report["problems"] if problem["severity"] == severity]
    return [f"{problem['kind']} {text}".replace(os.sep, "/") for problem in problems for text in problem["messages"]]


def assert_said(report, severity, *parts):
    assert any(all(part in text for part in parts) for text in said(report, severity)), report["problems"]


def boxes_by_name(summary):
    return {row["name"]: row["boxes"] for row in summary["classes"]}
