import pickle

import pytest
from command import nightglass
from labelled_scenes import SHAPES, scenes

import nightglass as ng


@pytest.mark.filterwarnings("ignore:repeated boxes")
def test_python_has_the_facts_of_the_command(model, tmp_path):
    data = scenes(tmp_path, 70)
    result = ng.evaluate(data, model, report=tmp_path / "report")
    figures = nightglass("eval", data, *SHAPES, "--json").only
    assert result.report == tmp_path / "report/index.html"
    assert result.report.read_text().startswith("<!doctype html>")
    assert result.confusion.tolist() == figures["confusion"]
    assert result.suspect_counts._asdict() == figures["suspect_counts"]
    assert list(result.truths_by_size) == figures["truths_by_size"]
    assert result.threshold_curve[24]._asdict() == pytest.approx(figures["threshold_curve"][24])
    for ours, theirs in [(result, figures), (result.classes[1], figures["classes"][1])]:
        for key in "best_threshold", "best_precision", "best_recall", "best_f1":
            assert getattr(ours, key) == pytest.approx(theirs[key])

    def assert_same_box(ours, theirs):
        assert (ours is None) == (theirs is None)
        assert not ours or (ours.name, ours.box) == (theirs["name"], pytest.approx(theirs["box"]))

    for image, listed in zip(result.worst_images, figures["worst_images"], strict=True):
        assert vars(image) | {"source": str(image.source), "boxes": listed["boxes"]} == listed
        for box, row in zip(image.boxes, listed["boxes"], strict=True):
            assert box.verdict == row["verdict"]
            assert_same_box(box.label, row["label"])
            assert_same_box(box.detection, row["detection"])
    for suspect, row in zip(result.suspect_labels, figures["suspect_labels"], strict=True):
        assert (suspect.kind, str(suspect.source)) == (row["kind"], row["source"])
        for key in "label", "detection", "twin":
            assert_same_box(getattr(suspect, key), row[key])
    assert pickle.loads(pickle.dumps(result)) == result

    result.report.write_text("my own page")
    with pytest.raises(ng.OutputError, match="is not a report"):
        ng.evaluate(data, model, report=tmp_path / "report")
