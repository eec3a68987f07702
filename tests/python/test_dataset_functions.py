import random

import pytest
from samples import MESSY

import nightglass as ng


@pytest.fixture(autouse=True)
def in_the_examples(monkeypatch):
    monkeypatch.chdir(MESSY)


def test_check_reports_and_does_not_raise():
    report = ng.check("data/no-valid.data", MESSY / "cfg/batch-one.cfg", size=(96, 96))
    assert (report.ok, report.valid, report.names) == (False, None, ("red square", "blue disc"))
    assert (report.train.images, report.train.boxes, report.train.classes[1].boxes) == (4, 8, 4)
    assert str(report.problems[0]).startswith("error: ")
    assert "batch=1" in report.problems[0].messages[0]
    assert ng.check("data/no-valid.data", "cfg/clean.cfg", "weights/finished.weights", clear=True).ok


def test_evaluate_a_detector(model, tmp_path):
    with pytest.warns(ng.DatasetWarning, match="one-missing.txt:5"):
        result = ng.evaluate("data/clean.data", model, list="lists/one-missing.txt", plots=tmp_path)
    assert (result.images, result.map, result.coco.ap50, result.coco.ap_large) == (4, 1, 1, None)
    assert (result.counts.tp, result.counts.fn, result.counts.recall) == (8, 0, 1)
    assert (result.classes[1].name, result.classes[1].curve[0]) == ("blue disc", (0.25, 1))
    assert (tmp_path / "all.png").exists()
    assert ng.evaluate("data/clean.data", model, iou=0.99).map < 0.5
    with pytest.raises(ng.InputError, match="no valid entry"):
        ng.evaluate("data/no-valid.data", model)
    with pytest.raises(ng.ArgumentTypeError, match="as load returns it"):
        ng.evaluate("data/clean.data", "cfg/clean.cfg")


def test_evaluate_a_classifier(tmp_path):
    files = {
        "rgb.cfg": "[net]\nwidth=1\nheight=1\nchannels=3\n[avgpool]\n[softmax]\n",
        "rgb.data": "valid=valid.txt\nlabels=rgb.list\n",
        "rgb.list": "red\ngreen\nblue\n",
        "valid.txt": "red.ppm\ngreen.ppm\n",
        "red.ppm": "P3 1 1 9 9 5 1\n",
        "green.ppm": "P3 1 1 9 9 5 1\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    result = ng.evaluate(tmp_path / "rgb.data", ng.load(tmp_path / "rgb.cfg", device="cpu"), top=2)
    assert (result.k, result.top1, result.topk) == (2, 0.5, 1)
    assert vars(result.classes[1]) == {"name": "green", "images": 1, "top1": 0, "topk": 1}
    assert result.confusion.tolist() == [[1, 0, 0], [1, 0, 0], [0, 0, 0]]
    assert [(one.source.name, one.predicted.name) for one in result.worst_images] == [("green.ppm", "red")]


def test_anchors():
    found = ng.anchors("data/clean.data", 2, (64, 64), seed=3)
    assert found == ng.anchors("data/clean.data", 2, (64, 64), seed=3)
    assert found.cfg_line == "anchors=" + ", ".join(f"{width:.0f},{height:.0f}" for width, height in found.anchors)
    assert found.boxes_by_class == (4, 4)
    assert 0.5 < found.average_iou < 1


def test_a_dataset_is_read_once_and_taken_by_all(model):
    dataset = ng.Dataset("set", "names/clean.names")
    assert (dataset.format, dataset.names, dataset.held_out) == ("yolo", ("red square", "blue disc"), True)
    assert (len(dataset.train), len(dataset.valid), dataset.test) == (3, 1, ())
    (example,) = dataset.valid
    assert (example.size, example.label_file) == ((128, 96), example.image.with_suffix(".txt"))
    written = [tuple(map(float, line.split())) for line in example.label_file.read_text().splitlines()]
    assert list(example.truths) == [pytest.approx(row) for row in written]
    assert (ng.check(dataset).held_out, ng.check(dataset, "cfg/clean.cfg").train.images) == (True, 3)
    assert [ng.evaluate(dataset, model, split=split).images for split in (None, "train", "all")] == [1, 3, 4]
    assert ng.anchors(dataset, 2).boxes_by_class == (3, 3)
    with pytest.raises(ng.ArgumentError, match="has been read with its own"):
        ng.check(dataset, names="names/clean.names")
    with pytest.raises(ng.InputError, match="no images"):
        ng.Dataset("cfg")


def test_the_same_images_are_held_out_in_any_place_and_order(tmp_path):
    colours = random.Random(1)
    for n in range(30):
        picture = b"P6 2 2 255\n" + colours.randbytes(12)
        # Roboflow's copies of one picture differ in their pixels.
        name = f"{n // 3}_jpg.rf.{n}"
        for folder, class_id in [(tmp_path / "a", n % 2), (tmp_path / f"b/{29 - n}", 1 - n % 2)]:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{name}.ppm").write_bytes(picture)
            (folder / f"{name}.txt").write_text(f"{class_id} 0.5 0.5 0.5 0.5")
    first, second = ([example.image.name for example in ng.Dataset(tmp_path / name).valid] for name in "ab")
    assert first == second
    assert (len(first), len({name.split("_")[0] for name in first})) == (6, 2)
