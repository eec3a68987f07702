"""What `eval` says of a model's mistakes, and the file that `--report` writes. tests/report looks at the page."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from command import nightglass
from labelled_scenes import DISC, SHAPES, SQUARE, Recount, guessing_model, relabelled, scenes


def evaluate(data, *arguments, model=SHAPES):
    return nightglass("eval", data, *model, "--json", *arguments).only


@pytest.mark.parametrize(("iou", "threshold"), [(0.5, 0.25), (0.3, 0.02), (0.6, 0.5)])
def test_the_figures_agree_with_a_recount(tmp_path, iou, threshold):
    figures = evaluate(scenes(tmp_path, 70), "--iou", iou, "--threshold", threshold)
    assert np.count_nonzero(figures["confusion"]) == 8  # every kind of mistake occurs
    assert len(figures["threshold_curve"]) == 99
    Recount(tmp_path / "valid.txt", SHAPES, iou).assert_agrees(figures, threshold)


def test_equal_scores_stay_on_one_side_of_the_best_threshold(tmp_path):
    model = guessing_model(tmp_path, 5, bias=2)  # the plain background gives many cells one score
    figures = evaluate(scenes(tmp_path, 20, classes=5), "--iou", 0.2, model=model)
    recount = Recount(tmp_path / "valid.txt", model, 0.2)
    scores, right, _ = recount.sweep()
    assert set(scores[right]) & set(scores[~right])
    recount.assert_agrees(figures)


def test_the_curve_gives_the_average_precision(tmp_path):
    figures = evaluate(scenes(tmp_path, 30))
    assert sum(figures["truths_by_size"]) >= sum(one["truths"] for one in figures["classes"]) > 0
    for one in figures["classes"]:
        recalls, precisions = np.transpose(one["curve"])
        assert np.diff(recalls, prepend=0) @ precisions == pytest.approx(one["average_precision"], abs=1e-6)


def test_a_perfect_model_has_nothing_to_show(tmp_path):
    figures = evaluate(relabelled(tmp_path, a=[SQUARE, DISC]))
    assert figures["confusion"] == [[1, 0, 0], [0, 1, 0], [0, 0, 0]]
    assert (figures["best_f1"], figures["worst_images"], figures["suspect_labels"]) == (1, [], [])
    assert 0.3 < figures["best_threshold"] < 0.7  # well clear of the scores on both sides


def test_mistakes_in_the_labels_are_pointed_out(tmp_path):
    spoilt = {
        "missing_label": [SQUARE],
        "wrong_class": [SQUARE, (0, DISC[1])],
        "loose_box": [SQUARE, (1, (70, 26, 56, 56))],
        "duplicate": [SQUARE, DISC, (1, (82.5, 38, 34, 34))],
        "nothing_there": [SQUARE, DISC, (1, (5, 3, 20, 20))],
    }
    data = relabelled(tmp_path, **spoilt, **{f"clean{n}": [SQUARE, DISC] for n in range(20)})
    figures = evaluate(data)
    assert figures["suspect_counts"] == dict.fromkeys(spoilt, 1)
    assert [(one["kind"], Path(one["source"]).stem) for one in figures["suspect_labels"]] == [(k, k) for k in spoilt]
    missing, wrong, _, duplicate, _ = figures["suspect_labels"]
    assert (missing["label"], missing["detection"]["box"]) == (None, pytest.approx(DISC[1], abs=1))
    assert (wrong["label"]["name"], wrong["detection"]["name"]) == ("red square", "blue disc")
    assert Path(wrong["label_file"]).name == "wrong_class.txt"
    assert duplicate["twin"]["box"] == pytest.approx(DISC[1], abs=0.01)
    assert evaluate(data, "--iou", 0.9, "--threshold", 1)["suspect_labels"] == figures["suspect_labels"]
    assert "5 suspect; --report" in nightglass("eval", data, *SHAPES).out


def test_a_folder_has_the_matrix_in_its_own_order_and_may_hold_the_report(tmp_path):
    relabelled(tmp_path / "images", a=[(1, SQUARE[1]), (1, DISC[1])]).unlink()
    (tmp_path / "images/valid.txt").unlink()
    (tmp_path / "classes.txt").write_text("blue disc\nred square\n")
    first, second = (evaluate(tmp_path, "--split", "all", "--report", tmp_path / "images") for _ in range(2))
    assert first["confusion"] == [[0, 0, 0], [1, 1, 0], [0, 0, 0]]
    assert [(one["label"]["name"], one["detection"]["name"]) for one in first["suspect_labels"]] == [
        ("red square", "blue disc")
    ]
    assert second == first


def test_a_class_that_the_model_overlooks_is_not_blamed_on_the_labels(tmp_path):
    figures = evaluate(relabelled(tmp_path, a=[SQUARE, DISC, (1, (5, 3, 20, 20))]))
    assert (figures["confusion"][1], figures["suspect_labels"]) == ([0, 1, 1], [])


def test_a_difficult_object_is_neither_false_nor_unlabelled(tmp_path):
    data = relabelled(tmp_path, a=[SQUARE], hard=[DISC])
    (tmp_path / "valid.txt").write_text("a.png\n")
    (tmp_path / "difficult.txt").write_text("hard.png\n")
    data.write_text(data.read_text() + "difficult=difficult.txt\n")
    figures = evaluate(data)
    assert (figures["confusion_cells"], figures["suspect_labels"]) == ([[0, 0, 1]], [])


def test_no_label_is_missing_within_a_crowd(tmp_path):
    data = relabelled(tmp_path, a=[SQUARE])
    coco = {
        "categories": [{"id": 1, "name": "red square"}, {"id": 2, "name": "blue disc"}],
        "images": [{"id": 1, "file_name": "a.png"}],
        "annotations": [
            {"id": 1, "image_id": 1, "category_id": 1, "bbox": SQUARE[1]},
            {"id": 2, "image_id": 1, "category_id": 2, "bbox": [60, 10, 68, 80], "iscrowd": 1},
        ],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    assert evaluate(data)["suspect_counts"]["missing_label"] == 1
    assert evaluate(data, "--annotations", tmp_path / "coco.json")["suspect_labels"] == []


def test_the_lists_and_the_page_stop_growing(tmp_path):
    def run(count):
        (tmp_path / "valid.txt").write_text("a.png\n" * count)
        return evaluate(data, "--report", tmp_path), (tmp_path / "index.html").stat().st_size

    data = relabelled(tmp_path, a=[SQUARE])
    (_, fewer_bytes), (figures, more_bytes) = run(200), run(300)
    assert (len(figures["worst_images"]), len(figures["suspect_labels"])) == (48, 200)
    assert figures["suspect_counts"]["missing_label"] == 300
    assert more_bytes < fewer_bytes + 100


def test_thousands_of_classes_have_only_the_cells(tmp_path):
    figures = evaluate(scenes(tmp_path, 4, classes=2001), model=guessing_model(tmp_path, 2001, bias=-20))
    assert figures["confusion"] is None
    assert {predicted for _, predicted, _ in figures["confusion_cells"]} == {2001}


def test_a_report_replaces_only_an_unedited_report(tmp_path):
    data, page = relabelled(tmp_path, a=[SQUARE]), tmp_path / "new/report/index.html"
    assert evaluate(data, "--report", page.parent)["report"] == str(page)
    first = page.read_bytes()
    evaluate(data, "--report", page.parent, "--threshold", 0.5)
    assert page.read_bytes() != first
    evaluate(data, "--report", page.parent)
    assert (page.read_bytes(), list(page.parent.iterdir())) == (first, [page])

    for text in b"<h1>My site</h1>", b"", first + b"<p>My remarks</p>":
        page.write_bytes(text)
        refusal = nightglass("eval", data, *SHAPES, "--report", page.parent, status=1)
        assert f"{page}: is not a report" in refusal.err
        assert (page.read_bytes(), refusal.out) == (text, "")


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda page: page.symlink_to("gone")])
def test_whatever_else_has_the_pages_name_stays(tmp_path, make):
    make(tmp_path / "index.html")
    refusal = nightglass("eval", relabelled(tmp_path, a=[SQUARE]), *SHAPES, "--report", tmp_path, status=1)
    assert "is not a report" in refusal.err
    assert not (tmp_path / "index.html").is_file()
