"""map, recall, valid, calc_anchors, train and partial."""

import json
import re
import shutil
import signal
from pathlib import Path

import pytest
from darknet_command import FRACTION, HEAD, MODEL, ROOT, append, assert_same, darknet, edit, read_until, start
from PIL import Image

DATA, CFG, WEIGHTS = MODEL
ITERATION = rf"^ (\d+): ({FRACTION}), ({FRACTION}) avg loss, ({FRACTION}) rate, {FRACTION} seconds, (\d+) images, "


def test_map():
    assert darknet("detector", "map", *MODEL).out.startswith(
        f"\n calculation mAP (mean average precision)...\n{HEAD}"
        "\n detections_count = 8, unique_truth_count = 8  \n rank = 0 of ranks = 8 \r"
        "class_id = 0, name = red square, ap = 100.00%   \t (TP = 4, FP = 0) \n"
        "class_id = 1, name = blue disc, ap = 100.00%   \t (TP = 4, FP = 0) \n"
        "\n for conf_thresh = 0.25, precision = 1.00, recall = 1.00, F1-score = 1.00 \n"
        " for conf_thresh = 0.25, TP = 8, FP = 0, FN = 0, average IoU = 94.81 % \n"
        "\n IoU threshold = 50 %, used Area-Under-Curve for each unique Recall \n"
        " mean average precision (mAP@0.50) = 1.000000, or 100.00 % \n"
    )


def test_map_with_its_flags_and_nothing_found():
    out = darknet("detector", "map", *MODEL, "-thresh", 1, "-iou_thresh", 0.75, "-points", 11).out
    assert " for conf_thresh = 1.00, precision = -nan, recall = 0.00, F1-score = -nan \n" in out
    assert " IoU threshold = 75 %, used 11 Recall-points \n mean average precision (mAP@0.75) = " in out


def test_recall():
    assert darknet("detector", "recall", *MODEL).err.endswith(
        "    0     2     2\tRPs/Img: 9.00\tIOU: 93.98%\tRecall:100.00%\n"
        "    1     4     4\tRPs/Img: 9.00\tIOU: 93.96%\tRecall:100.00%\n"
        "    2     6     6\tRPs/Img: 8.33\tIOU: 94.64%\tRecall:100.00%\n"
        "    3     8     8\tRPs/Img: 8.75\tIOU: 94.81%\tRecall:100.00%\n"
    )


@pytest.mark.parametrize("command", ["map", "recall", "valid"])
def test_a_missing_picture_or_list_is_an_error(command):
    Path("set/2.png").unlink()
    assert "set/2.png" in darknet("detector", command, *MODEL, status=1).err
    Path("lists/clean.txt").unlink()
    assert "Couldn't open file: lists/clean.txt\n" in darknet("detector", command, *MODEL, status=1).err


def test_valid_writes_a_file_for_each_class():
    darknet("detector", "valid", *MODEL)
    squares = Path("results/comp4_det_test_red square.txt").read_text().splitlines(keepends=True)
    assert len(squares) == 26
    assert_same(
        "".join(squares[:3]),
        "0 0.996161 12.183168 50.752914 41.796608 80.223053\n"
        "0 0.004217 6.859631 44.811920 39.360641 76.347145\n"
        "0 0.002116 67.918022 14.544857 87.883202 36.716930\n",
        within=1e-3,
    )
    assert len(Path("results/comp4_det_test_blue disc.txt").read_text().splitlines()) == 4


@pytest.mark.parametrize(
    ("kind", "file", "beginning"),
    [
        (
            "coco",
            "mine.json",
            '[\n{"image_id":0, "category_id":2, "bbox":[82.487679, 38.006413, 34.212707, 34.245067], '
            '"score":0.999808},\n',
        ),
        (
            "bdd",
            "mine.json",
            '[\n\t{\n\t\t"name":"0.png",\n\t\t"category":"blue disc",\n'
            '\t\t"bbox":[82.487679, 38.006413, 116.700386, 72.251480],\n\t\t"score":0.999808\n\t},\n',
        ),
        (
            "kitti",
            "mine/data/0.txt",
            "blue_disc -1 -1 -10 82.487679 38.006413 116.700386 72.251480 -1 -1 -1 -1000 -1000 -1000 -10 0.999808\n",
        ),
        ("imagenet", "mine.txt", "1 2 0.999808 82.487679 38.006413 116.700386 72.251480\n"),
    ],
)
def test_valid_writes_each_benchmarks_format(kind, file, beginning):
    append(DATA, f"eval={kind}\nresults=scores\n")
    darknet("detector", "valid", *MODEL, "-out", "mine")
    text = Path("scores", file).read_text()
    assert_same(text[: len(beginning)], beginning, within=1e-3)
    if file.endswith(".json"):
        assert len(json.loads(text)) == 30


def test_calc_anchors():
    out = darknet("detector", "calc_anchors", DATA, "-num_of_clusters", 1, "-width", 64, "-height", 64).out
    assert out.endswith(
        "\ncounters_per_class = 4, 4\n\n avg IoU = 81.39 % \n"
        "\nSaving anchors to the file: anchors.txt \nanchors =  16, 21\n"
    )
    assert Path("anchors.txt").read_text() == " 16, 21"
    assert Path("counters_per_class.txt").read_text() == "counters_per_class = 4, 4"
    darknet("detector", "calc_anchors", DATA, "-num_of_clusters", 2, "-width", 13, "-height", 13)
    assert re.fullmatch(r"\d\.\d{4},\d\.\d{4}, \d\.\d{4},\d\.\d{4}", Path("anchors.txt").read_text())
    assert "-width 416" in darknet("detector", "calc_anchors", DATA, status=1).err


def test_partial_needs_only_the_layers_that_it_writes():
    backbone = Path("weights/backbone.conv.3").read_bytes()
    for weights in ["finished.weights", "cut-short.weights", "too-long.weights", "backbone.conv.3"]:
        darknet("partial", CFG, f"weights/{weights}", "start.3", 3)
        assert Path("start.3").read_bytes() == backbone
    assert "ends before layer 3" in darknet("partial", CFG, "start.3", "start.4", 4, status=1).err
    assert "web page" in darknet("partial", CFG, "weights/web-page.weights", "start.4", 1, status=1).err
    assert not Path("start.4").exists()


def short_run(iterations):
    edit(CFG, "batch=16", "batch=2")
    edit(CFG, "max_batches=200", f"max_batches={iterations}")


def test_train_logs_as_darknet_and_goes_on_from_its_last_weights():
    short_run(3)
    edit(DATA, "valid=lists/clean.txt", "saveweights=2")
    result = darknet("detector", "train", *MODEL, "-clear", "-map", "-iou_thresh", 0.4, "-dont_show")
    assert result.out.startswith(f"clean\nLearning Rate: 0.001, Momentum: 0.9, Decay: 0.0005\n{HEAD}Loaded: ")
    assert re.search(
        r" seconds\n\n \(next mAP calculation at 100 iterations\) \x1b\[H\x1b\[J1/3: loss=\d+\.\d hours left=-1.0\a\n"
        r" 1: .* 2 images, -1.000000 hours left\n",
        result.out,
    )
    lines = [[float(number) for number in line] for line in re.findall(ITERATION, result.out, re.MULTILINE)]
    assert [(line[0], line[4]) for line in lines] == [(1, 2), (2, 4), (3, 6)]
    assert lines[1][2] == pytest.approx(0.9 * lines[0][2] + 0.1 * lines[1][1], abs=2e-6)
    assert re.search(rf"\n mean_average_precision \(mAP@0.40\) = {FRACTION} \nNew best mAP!\n", result.out)
    for kind in ["2", "last", "best", "final"]:
        assert f"Saving weights to out/clean_{kind}.weights\n" in result.err
        assert Path(f"out/clean_{kind}.weights").exists()
    assert Path("chart.png").read_bytes() == Path("chart_clean.png").read_bytes()

    again = ["detector", "train", DATA, CFG, "out/clean_last.weights"]
    assert "reset the counter with -clear" in darknet(*again, status=1).err
    edit(CFG, "max_batches=3", "max_batches=5")
    assert [line[0] for line in re.findall(ITERATION, darknet(*again).out, re.MULTILINE)] == ["4", "5"]


@pytest.mark.parametrize(
    ("head", "recorded"),
    [
        (
            "[yolo]\niou_loss=ciou\niou_normalizer=0.07\nobj_normalizer=0.5\nignore_thresh=0.7\n"
            "anchors=12,16,16,22,22,28",
            "v3 (iou loss, Normalizer: (iou: 0.07, obj: 0.50, cls: 1.00) Region 8 Avg (IOU: 0.917972), count: 6, "
            "class_loss = 0.000198, iou_loss = 2.223288, total_loss = 2.223486 \n"
            " total_bbox = 6, rewritten_bbox = 33.333332 % \n",
        ),
        (
            "[region]\nsoftmax=1\nbias_match=1\nanchors=1,2,2,3,3,3",
            "Region Avg IOU: 0.894771, Class: 1.000000, Obj: 0.973846, No Obj: 0.010805, Avg Recall: 1.000000,  "
            "count: 6\n",
        ),
    ],
    ids=["yolo", "region"],
)
def test_train_prints_darknets_lines_for_a_head(head, recorded):
    """On one picture without augmentation, and with two boxes that compete for a slot."""
    Image.open("set/0.png").resize((64, 64)).save("a.png")
    Path("a.txt").write_text(Path("set/0.txt").read_text() + "0 0.211031 0.671875 0.226562 0.302083\n")
    Path("one.txt").write_text("a.png\n")
    Path("one.data").write_text("classes=2\ntrain=one.txt\nnames=names/clean.names\nbackup=out\n")
    layers = Path(CFG).read_text().partition("[convolutional]")[2].partition("[yolo]")[0]
    net = "[net]\nwidth=64\nheight=64\nchannels=3\nbatch=2\nmax_batches=1\nflip=0\n"
    Path("one.cfg").write_text(f"{net}[convolutional]{layers}{head}\nclasses=2\nnum=3\njitter=0\n")
    result = darknet("detector", "train", "one.data", "one.cfg", WEIGHTS, "-clear")
    stream = result.err if recorded.startswith("v3") else result.out
    numbers = re.search(f"({FRACTION})".join(map(re.escape, re.split(r"\d+\.\d{6}", recorded))), stream).groups()
    expected = [float(number) for number in re.findall(r"\d+\.\d{6}", recorded)]
    assert [float(number) for number in numbers] == pytest.approx(expected, rel=0.002, abs=5e-6)


def test_train_tells_of_resizing_and_saves_when_it_is_stopped():
    short_run(1_000_000)
    append(CFG, "random=1\n")
    with start("detector", "train", DATA, CFG, "weights/backbone.conv.3") as process:
        text = read_until(process.stdout, b"hours left\n").decode()
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert re.search(r"\nResizing, random_coef = 1.40 \n\n \d+ x \d+ \nLoaded: ", text)
    assert process.returncode == 1
    assert Path("out/clean_last.weights").exists()
    assert not Path("out/clean_final.weights").exists()


def test_train_saves_when_its_log_is_no_longer_read():
    short_run(1_000_000)
    edit(DATA, "valid=lists/clean.txt", "savelast=1000000\nsaveweights=1000000")
    with start("detector", "train", DATA, CFG) as process:
        read_until(process.stdout, b"hours left\n")
        process.stdout.close()
        process.stderr.read()
    assert process.returncode == 1
    assert Path("out/clean_last.weights").exists()


def test_a_classifier_trains_and_is_measured():
    cfg = shutil.copyfile(ROOT / "tests/data/train/14-classifier/net.cfg", "net.cfg")
    labels = ["ant", "bee", "cow", "doe", "elk"]
    Path("five.names").write_text("\n".join(labels))
    Path("five.txt").write_text("\n".join(shutil.copy("set/0.png", f"{label}.png") for label in labels))
    Path("five.data").write_text("classes=5\nlabels=five.names\ntrain=five.txt\nvalid=five.txt\ntop=2\nbackup=out\n")
    out = darknet("classifier", "train", "five.data", cfg, "-topk").out
    assert out.startswith("net\n1\nLearning Rate: 0.1, Momentum: 0.9, Decay: 0.005\n5\nLoaded: ")
    assert re.search(rf"\n2, 1.600: {FRACTION}, {FRACTION} avg, 0.064000 rate, {FRACTION} seconds, 8 images, ", out)
    # One picture under five labels: whatever was learnt, one is right and two are among the first two.
    assert out.endswith("\n accuracy top2 = 0.400000 \n")
    out = darknet("classifier", "valid", "five.data", cfg, "out/net_final.weights").out
    assert out.startswith(" TOP calculation...\n\n0: top 1: ")
    assert out.endswith("\n4: top 1: 0.200000, top 2: 0.400000")
