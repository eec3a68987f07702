"""prepare, and train on a dataset."""

import random
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command import BINARY, ENVIRONMENT, MESSY, PICTURE, nightglass
from PIL import Image, ImageDraw

COLOURS = {"green bar": "#20c020", "red square": "#e02020", "yellow bar": "#e0e020"}
RUN = Path("run")
HEAD_INPUTS = 16


def draw_dataset(folder, count=10, size=(96, 96), sides=(24, 36), names=tuple(COLOURS)):
    """Ultralytics' layout, with one box in each picture."""
    rng = random.Random(0)
    for split, pictures in ("train", count), ("val", 3):
        for kind in "images", "labels":
            (folder / kind / split).mkdir(parents=True)
        for i in range(pictures):
            w, h = rng.randint(*sides), rng.randint(*sides)
            x, y = rng.randint(0, size[0] - w), rng.randint(0, size[1] - h)
            picture = Image.new("RGB", size, (100 + i, 110, 120))
            ImageDraw.Draw(picture).rectangle((x, y, x + w, y + h), list(COLOURS.values())[i % len(names) % 3])
            picture.save(folder / f"images/{split}/{i}.png")
            box = (x + w / 2) / size[0], (y + h / 2) / size[1], w / size[0], h / size[1]
            (folder / f"labels/{split}/{i}.txt").write_text(f"{i % len(names)} {' '.join(map(str, box))}\n")
    (folder / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {list(names)}\n")
    return folder


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    draw_dataset(Path("set"))
    Path("shapes").mkdir()
    for name in "cfg/clean.cfg", "weights/clean.weights", "names/clean.names":
        shutil.copyfile(MESSY / name, Path("shapes", Path(name).name))


def prepare(*options, dataset="set", model="shapes", status=0):
    return nightglass("prepare", dataset, model, "--device", "cpu", "--json", *options, status=status)


def train_command(*options, dataset="set", model="shapes", iterations=2):
    fixed = ["--device", "cpu", "--json", "--batch", 2, "--iterations", iterations]
    return [str(word) for word in ("train", dataset, model, *fixed, *options)]


def train(*options, status=0, **choices):
    return nightglass(*train_command(*options, **choices), status=status)


def values(key, cfg=RUN / "model.cfg"):
    return re.findall(rf"^{key}=(.*)$", cfg.read_text(), re.MULTILINE)


def numbers(text):
    return [float(number) for number in text.split(",")]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


def split_head(path, classes):
    """The values before the last convolution, and that one's biases and weights by anchor and field."""
    stored = np.fromfile(path, np.float32)[5:]
    filters = 3 * (5 + classes)
    body, biases, weights = np.split(stored, [-filters * (1 + HEAD_INPUTS), -filters * HEAD_INPUTS])
    return body, np.concatenate([biases.reshape(3, -1, 1), weights.reshape(3, -1, HEAD_INPUTS)], axis=2)


def test_a_run_learns_and_its_folder_is_a_model_anywhere():
    before = contents("set")
    result = nightglass(*train_command("--batch", 4, iterations=100)).only
    assert (result["ending"], result["folder"]) == ("finished", "run")
    assert result["best_score"] > 0.5
    assert "green bar" in Path(result["report"]).read_text()
    assert contents("set") == before

    moved = Path(shutil.move(RUN, "elsewhere"))
    evaluated = nightglass("eval", "set", moved, "--device", "cpu", "--json")
    assert evaluated.only["map"] == pytest.approx(result["best_score"], abs=1e-4)
    shutil.rmtree("set")
    shutil.copy("shapes/clean.cfg", moved)
    detected = nightglass("detect", moved, PICTURE, "--device", "cpu", "--threshold", 0.001, "--json")
    assert "warning" not in detected.err
    assert {found["name"] for found in detected.only["detections"]} & set(COLOURS)
    assert Path(nightglass("info", moved, "--json").only["weights"]) == moved / "model_best.weights"
    nightglass("export", moved, "--output", "model.onnx")
    nightglass("quantize", moved, PICTURE)
    nightglass("detect", moved, PICTURE, "--device", "cpu", "--precision", "int8")


def test_every_weight_that_fits_is_taken_over():
    assert prepare().only["weights"] == str(RUN / "model_start.weights")
    assert (values("classes"), values("filters")[-1]) == (["3"], "24")
    old_body, old = split_head("shapes/clean.weights", 2)
    body, new = split_head(RUN / "model_start.weights", 3)
    assert np.array_equal(body, old_body)
    assert np.array_equal(new[:, :5], old[:, :5])
    assert np.array_equal(new[:, 5 + 1], old[:, 5 + 0])  # red square
    assert np.abs(new[:, [5 + 0, 5 + 2], 1:]).max() < 0.1
    assert "has not been trained yet" in nightglass("detect", RUN, PICTURE, status=1).err


def test_without_weights_a_run_is_longer_and_starts_from_background():
    length = prepare("--out", "tuned", "--batch", 8).only["iterations"]
    Path("shapes/clean.weights").unlink()
    result = prepare("--batch", 8)
    assert "starts from random values" in result.err
    assert result.only["iterations"] > 2 * length
    assert (split_head(RUN / "model_start.weights", 3)[1][:, 4, 0] < -4).all()


def test_the_prepared_files_are_those_of_a_run_and_train_by_themselves():
    files = prepare("--out", "prepared", "--batch", 2, "--iterations", 2).only
    assert not list(Path("prepared").glob("*_last.*"))
    train()
    for name in "model.cfg", "model.names", "model_start.weights":
        assert (RUN / name).read_bytes() == Path("prepared", name).read_bytes()
    again = nightglass("train", files["data"], files["cfg"], "--weights", files["weights"], "--device", "cpu")
    assert "warning" not in again.err
    assert Path(nightglass("info", "prepared", "--json").only["weights"]) == Path("prepared/model_final.weights")


def test_darknet_finds_each_picture_upright_and_its_labels_beside_it():
    images, labels = Path("set/images/train"), Path("set/labels/train")
    Image.open(images / "0.png").save(images / "0.webp", lossless=True)
    turned = Image.Exif()
    turned[0x112] = 6
    Image.open(images / "1.png").transpose(Image.Transpose.ROTATE_90).save(images / "1.jpg", exif=turned, quality=98)
    originals = {i: np.asarray(Image.open(images / f"{i}.png"), float) for i in range(10)}
    for i in 0, 1:
        (images / f"{i}.png").unlink()
    rows = {i: [float(word) for word in (labels / f"{i}.txt").read_text().split()] for i in range(10)}
    (labels / "2.txt").rename(images / "2.txt")
    (images / "3.txt").write_text((labels / "3.txt").read_text().replace(" ", ","))
    (labels / "3.txt").unlink()
    (images / "4.png").rename(images / "4.png.png")
    (labels / "4.txt").rename(images / "4.png.txt")
    before = contents("set")

    prepare()
    listed = {int(Path(line).name[0]): Path(line) for line in (RUN / "model_train.txt").read_text().splitlines()}
    assert sorted(listed) == list(range(10))
    for i, path in listed.items():
        assert path.is_absolute()
        assert path.suffix in {".jpg", ".png"}
        assert path.name.count(path.suffix) == 1
        assert np.abs(np.asarray(Image.open(path), float) - originals[i]).mean() < 2
        assert [float(word) for word in path.with_suffix(".txt").read_text().split()] == pytest.approx(rows[i])
    assert [i for i, path in listed.items() if "model_dataset" not in path.parts] == [2]
    assert contents("set") == before


def test_anchors_change_only_where_they_fit_badly():
    prepare(dataset=draw_dataset(Path("fitting"), sides=(22, 36)))
    assert numbers(values("anchors")[0]) == [12, 16, 16, 22, 22, 28]
    prepare(dataset=draw_dataset(Path("large"), sides=(72, 72)))
    assert numbers(values("anchors")[0]) == pytest.approx([48] * 6, abs=6)


def test_an_anchor_that_no_head_uses_is_dropped():
    edit("shapes/clean.cfg", "mask=0,1,2\nanchors=", "mask=1,2,3\nanchors=2,2,")
    edit("shapes/clean.cfg", "num=3", "num=4")
    prepare(dataset=draw_dataset(Path("fitting"), sides=(22, 36)))
    assert (values("mask"), values("num"), numbers(values("anchors")[0])[0]) == (["0,1,2"], ["3"], 12)


def test_a_region_head_gets_anchors_in_cells():
    text = Path("shapes/clean.cfg").read_text()
    region = "[region]\nanchors=1,1,1,2,2,1\nclasses=2\nnum=3\nsoftmax=1\nbias_match=1\n"
    Path("shapes/clean.cfg").write_text(text[: text.index("[yolo]")] + region)
    train(dataset=draw_dataset(Path("large"), sides=(72, 72)))
    assert numbers(values("anchors")[0]) == pytest.approx([48 / 8] * 6, abs=0.75)


@pytest.mark.parametrize(
    ("pictures", "options", "size"),
    [
        ({}, [], (64, 64)),
        ({"size": (320, 80), "sides": (40, 60)}, [], (128, 32)),
        ({"size": (256, 256), "sides": (8, 12)}, [], (128, 128)),
        ({"size": (64, 64), "sides": (4, 6)}, [], (64, 64)),
        ({"size": (256, 256), "sides": (8, 12)}, ["--tile"], (64, 64)),
        ({}, ["--size", "96x32"], (96, 32)),
    ],
)
def test_the_size_follows_the_pictures_and_their_boxes(pictures, options, size):
    result = prepare(*options, dataset=draw_dataset(Path("other"), **pictures)).only
    assert (result["width"], result["height"]) == size
    assert (values("width"), values("height")) == ([str(size[0])], [str(size[1])])


def test_the_schedule_follows_the_dataset_and_the_batch_the_memory():
    small = prepare().only
    large = prepare(dataset=draw_dataset(Path("more"), count=40)).only
    assert large["iterations"] * large["batch"] > 1.5 * small["iterations"] * small["batch"]
    roomy, tight = (prepare("--size", 512, *limit).only for limit in ([], ["--memory-limit", "150M"]))
    assert tight["batch"] < roomy["batch"]
    assert tight["iterations"] > roomy["iterations"]


@pytest.mark.parametrize(("names", "flip"), [(["leftover"], "1"), (["turn_left", "stop"], "0"), ("abcdefghij", "0")])
def test_handed_classes_are_not_mirrored(names, flip):
    prepare(dataset=draw_dataset(Path("other"), names=names))
    assert (values("flip"), values("classes")) == ([flip], [str(len(names))])


def test_the_models_own_training_is_left_behind():
    edit("shapes/clean.cfg", "filters=12", "filters=12\nstopbackward=1\nlearning_rate=0\nmy_own_key=1")
    edit("shapes/clean.cfg", "burn_in=20", "burn_in=20\ncutmix=1")
    prepare()
    assert not re.search("stopbackward|learning_rate=0$|my_own_key|cutmix|steps", (RUN / "model.cfg").read_text(), re.M)


def test_a_stopped_run_resumes_to_the_same_weights_without_its_model():
    train("--out", "whole", "--size", 32, iterations=150)
    command = [BINARY, *train_command("--size", 32, iterations=150)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=ENVIRONMENT) as process:
        next(line for line in process.stderr if line.startswith(b"Training on"))
        process.send_signal(signal.SIGINT)
        process.communicate()
    shutil.rmtree("shapes")
    RUN.rename("moved")
    assert "a resumed run keeps" in train("--out", "moved", "--resume", "--size", 64, status=2).err
    assert train("--out", "moved", "--resume", "--size", 32, iterations=150).only["iteration"] == 150
    for name in "model_final.weights", "model_best.weights", "model_metrics.csv":
        assert Path("moved", name).read_bytes() == Path("whole", name).read_bytes()


def test_a_run_ends_when_it_no_longer_improves():
    for label in Path("set/labels/val").iterdir():
        label.write_text("0 0.01 0.01 0.002 0.002\n")
    result = train("--size", 32, "--patience", 1, iterations=2000).only
    assert (result["ending"], result["iteration"]) == ("out_of_patience", 200)


def test_ranks_share_a_run():
    assert train("--device", "cpu,cpu", "--batch", 4).only["report"]
    assert values("subdivisions") == ["2"]


def test_an_earlier_run_keeps_its_cfg_and_names():
    train()
    other = draw_dataset(Path("other"), names=["one"])
    earlier = contents(RUN)
    assert "--overwrite" in train(dataset=other, status=1).err
    assert "--overwrite" in prepare(dataset=other, status=1).err
    assert contents(RUN) == earlier
    (RUN / "report/index.html").write_text("my remarks")
    earlier = contents(RUN)
    assert "is not a report" in train("--overwrite", dataset=other, status=1).err
    assert contents(RUN) == earlier
    prepare("--overwrite", dataset=other)
    for name in "model.cfg", "model.names", "model_best.weights":
        assert (RUN / f"{name}.old.1").read_bytes() == earlier[Path(name)]
    assert "has not been trained yet" in nightglass("detect", RUN, PICTURE, status=1).err


@pytest.mark.parametrize("name", ["model.cfg", "model_dataset/train/0.txt"])
def test_an_edited_file_is_never_lost(name):
    prepare()
    edited = (RUN / name).read_text() + "# mine\n"
    (RUN / name).write_text(edited)
    assert f"{RUN / name}: was edited" in train(status=1).err
    train("--overwrite")
    assert (RUN / f"{name}.old.1").read_text() == edited


def test_a_run_inside_the_dataset_is_not_read_as_part_of_it():
    train("--out", "set/first")
    train("--out", "set/second")
    assert Path("set/first/model_final.weights").read_bytes() == Path("set/second/model_final.weights").read_bytes()


def test_a_data_file_with_a_model_of_other_classes_points_to_prepare():
    data = prepare().only["data"]
    assert "nightglass prepare" in nightglass("train", data, "shapes/clean.cfg", status=1).err
    assert prepare("--out", "adapted", dataset=data).only["cfg"] == str(Path("adapted/model.cfg"))


def test_a_run_can_start_from_another_but_not_replace_it():
    train()
    assert "holds the model to start from" in train("--overwrite", model=RUN, status=2).err
    prepare("--out", "next", model=RUN)
    start, best = (
        np.fromfile(path, np.float32)[5:] for path in ("next/model_start.weights", RUN / "model_best.weights")
    )
    assert np.array_equal(start, best)


@pytest.mark.parametrize(
    ("options", "choices", "status", "message"),
    [
        (["--out", "set"], {}, 2, "is the dataset's own folder"),
        (["--out", "set/images/val"], {}, 2, "holds the dataset's pictures"),
        (["--size", 50], {}, 1, "width"),
        (["--device", "nonsense"], {}, 2, "nonsense"),
        ([], {"model": "classifier.cfg"}, 1, "expected a detector to start from"),
        ([], {"dataset": MESSY / "data/clean.data"}, 2, "the batch is the cfg's"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(options, choices, status, message):
    Path("classifier.cfg").write_text("[net]\nwidth=8\nheight=8\nchannels=3\n[avgpool]\n[softmax]\n")
    before = contents(".")
    assert message in train(*options, status=status, **choices).err
    assert contents(".") == before
    assert not RUN.exists()
