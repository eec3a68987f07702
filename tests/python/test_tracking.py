"""Detections from arrays, the tracker and the counter, crops and labels, and the options that the command shares."""

import json
import pickle

import clips
import numpy as np
import pytest
from samples import CLEAN, PICTURE, assert_found, rgb

import nightglass as ng


def test_any_detectors_boxes_are_tracked_and_counted():
    tracker = ng.Tracker(frame_rate=10)
    counter = ng.Counter([ng.Line(100, 0, 100, 200)], [ng.Zone([(150, 0), (400, 0), (400, 200), (150, 200)])], 10)
    for frame in range(21):
        boxes = [[10 * frame - 20, 0, 40, 40], [180 - 10 * frame, 100, 40, 40]]
        found = ng.Detections([], [], []) if frame in (9, 10) else ng.Detections(boxes, [0.9, 0.9], [0.0, 1.0], "ab")
        tracked = tracker.update(found)
        counts = counter.update(tracked)
        assert tracked.track_ids.tolist() == [1, 2][: len(found)]
        assert tracked.boxes == pytest.approx(found.boxes, abs=3)
        assert found.track_ids is None
    assert counts.lines[0].classes == ((0, "a", 1, 0), (1, "b", 0, 1))
    assert counts.zones[0][1:4] == (2, 1, pytest.approx(1, abs=0.15))
    copy = pickle.loads(pickle.dumps(tracked[tracked.names == "b"]))
    assert (copy.track_ids.tolist(), copy.counts) == ([2], counts)
    black = np.zeros((200, 400, 3), np.uint8)
    assert np.asarray(copy.draw(black))[190, 100].any()  # the line
    assert not np.asarray(found.draw(black))[190, 100].any()


def test_a_track_keeps_its_colour_whatever_its_class_and_rank():
    def colour(class_id, track_id):
        found = ng.Detections([[20, 40, 50, 50]], [0.9], [class_id], track_ids=[track_id])
        return np.asarray(found.draw(np.zeros((100, 100, 3), np.uint8)))[89, 40].tolist()

    assert colour(0, 5) == colour(1, 5) == colour(0, ~5) != colour(0, 6)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ng.Detections([[1, 2, 3]], [1], [0]), r"\(1, 3\); expected \(1, 4\)"),
        (lambda: ng.Detections([[1, 2, 3, 4]], [1], [0.5]), "whole numbers"),
        (lambda: ng.Detections([[1, 2, 3, 4]], [1], [3], ["a"]), "class_names"),
        (lambda: ng.Detections([], [], []).crops(), "Pass the image"),
        (lambda: ng.Detections([], [], []).save_labels("x.txt"), "size="),
        (lambda: ng.Line(1, 2, 3), "x1, y1, x2, y2"),
        (lambda: ng.Line((1, 2), (1, 2)), "different"),
        (lambda: ng.Zone([(0, 0), (1, 1)]), "at least 3"),
        (lambda: ng.Tracker(frame_rate=0), "frame_rate"),
        (lambda: ng.Counter([(0, 0, 1, 1)]), "nightglass.Line"),
        (lambda: ng.Counter().update(ng.Detections([], [], [])), "track_ids"),
    ],
)
def test_bad_arguments_say_what_was_expected(make, words):
    with pytest.raises(ng.ArgumentError, match=words):
        make()


def test_filters_and_tiles(model):
    for classes in ["blue disc"], [np.int64(1)], "blue disc", 1:
        assert_found(model.detect(PICTURE, classes=classes, agnostic_nms=True), CLEAN[:1])
    for classes in [], ["dog"], [2]:
        with pytest.raises(ng.ArgumentError, match="expected"):
            model.detect(PICTURE, classes=classes)
    sheet = np.tile(rgb()[::2, ::2], (3, 4, 1))
    found = model.detect(sheet, 0.5, tile=True, classes=0)
    assert len(found) == 12
    assert model.detect(sheet[:, :, ::-1], 0.5, tile=True, classes=0, bgr=True) == found


def test_crops_are_clipped_copies(clean):
    assert [(crop.width, crop.height) for crop in clean.crops()] == [pytest.approx(d.box[2:], abs=1) for d in clean]
    pixels = rgb()
    (crop,) = ng.Detections([[-5, 80, 30, 30]], [1], [0]).crops(pixels)
    assert np.array_equal(crop, pixels[80:, :25])
    assert not np.shares_memory(np.asarray(crop), pixels)


def test_labels_replace_only_their_own(clean, tmp_path):
    path = tmp_path / "clean.txt"
    clean[:1].save_labels(path)
    clean.save_labels(path)
    rows = np.loadtxt(path)
    centred = np.hstack([clean.boxes[:, :2] + clean.boxes[:, 2:] / 2, clean.boxes[:, 2:]])
    assert rows[:, 0].tolist() == clean.class_ids.tolist()
    assert rows[:, 1:] * [128, 96, 128, 96] == pytest.approx(centred, abs=1e-3)
    path.write_text("0 0.5 0.5 1 1\n")
    with pytest.raises(ng.OutputError, match="is kept"):
        clean.save_labels(path)
    assert path.read_text() == "0 0.5 0.5 1 1\n"

    pickle.loads(pickle.dumps(clean)).save_labels(tmp_path / "clean.json")
    coco = json.loads((tmp_path / "clean.json").read_text())
    assert coco["images"] == [{"id": 1, "file_name": "clean.png", "width": 128, "height": 96}]
    assert np.array([one["bbox"] for one in coco["annotations"]]) == pytest.approx(clean.boxes, abs=1e-3)


@clips.needs_ffmpeg
def test_a_stream_tracks_and_counts(model, tmp_path):
    clip = clips.still(tmp_path / "clip.mp4")
    stream = model.stream(clip, every=5, zones=[ng.Zone(64, 0, 128, 0, 128, 96, 64, 96)])
    assert [(frame.index, sorted(found.track_ids)) for frame, found in stream] == [(i, [1, 2]) for i in (0, 5, 10)]
    assert stream.counts.zones[0].classes == ((1, "blue disc", 1, 1, pytest.approx(1)),)
    assert next(model.stream(clip))[1].track_ids is None
