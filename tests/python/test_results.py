import pickle
import weakref

import numpy as np
import PIL.Image
import pytest
from samples import IMAGES, PICTURE, rgb

import nightglass as ng


def test_columns_and_rows_agree(model, clean):
    assert (clean.boxes.shape, clean.boxes.dtype, clean.scores.dtype) == ((2, 4), np.float32, np.float32)
    assert clean.names == [model.names[class_id] for class_id in clean.class_ids] == ["blue disc", "red square"]
    rows = list(zip(clean.class_ids, clean.names, clean.scores, map(tuple, clean.boxes), strict=True))
    assert list(clean) == [clean[0], clean[-1]] == rows
    assert clean[1].box.top == clean.boxes[1, 1]
    assert clean[1:] == clean[clean.class_ids == 0] == clean[[1]] != clean
    with pytest.raises(IndexError):
        clean[2]


def test_nothing_found(model):
    found = model.detect(PICTURE, threshold=1)
    assert (len(found), bool(found), list(found), found.names, found.boxes.shape) == (0, False, [], [], (0, 4))
    assert repr(found) == "<nightglass.Detections: none>"
    assert np.array_equal(found.draw(), rgb())


def test_repr_is_short(model, clean):
    assert repr(clean[:1]).startswith("<nightglass.Detections: blue disc 1.00 at (8")
    many = model.detect(PICTURE, threshold=0, nms=0)
    assert repr(many).endswith(f"; and {len(many) - 5} more>")


def test_draw_needs_no_argument(model, clean, tmp_path):
    expected = np.asarray(clean.draw(rgb()))
    assert (expected.shape, expected.dtype) == ((96, 128, 3), np.uint8)
    assert (expected != rgb()).any()
    for make in [lambda: PICTURE, PICTURE.read_bytes, rgb, lambda: PIL.Image.fromarray(rgb())]:
        assert np.array_equal(model.detect(make()).draw(), expected)
    assert np.array_equal(model.detect(rgb()[..., ::-1], bgr=True).draw(), expected)

    clean.draw().save(tmp_path / "drawn.png")
    with PIL.Image.open(tmp_path / "drawn.png") as saved:
        assert np.array_equal(saved, expected)
    with pytest.raises(ng.OutputError, match="absent"):
        clean.draw().save(tmp_path / "absent/drawn.png")


def test_pickles_hold_paths_and_no_pixels(model, clean, tmp_path, monkeypatch):
    monkeypatch.chdir(IMAGES)
    of_file = pickle.dumps(model.detect("clean.png"))
    monkeypatch.chdir(tmp_path)
    assert np.array_equal(pickle.loads(of_file).draw(), clean.draw())

    of_array = pickle.dumps(model.detect(rgb()))
    assert len(of_array) < 1000
    assert pickle.loads(of_array) == clean
    with pytest.raises(ng.ArgumentError, match="Pass the image"):
        pickle.loads(of_array).draw()


def test_collected_results_let_go_of_old_images(model, monkeypatch):
    kept = rgb()
    monkeypatch.setattr(ng._source, "KEPT_BYTES", 3 * kept.nbytes)
    results, images = [model.detect(kept)], []
    for _ in range(10):
        image = kept.copy()
        results.append(model.detect(image))
        images.append(weakref.ref(image))
    del image
    assert [image() is not None for image in images] == [False] * 7 + [True] * 3
    assert np.array_equal(results[0].draw(), results[-1].draw())
    results.clear()
    assert all(image() is None for image in images)
