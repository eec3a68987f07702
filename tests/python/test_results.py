import os
import pickle
import shutil
import weakref

import numpy as np
import PIL.Image
import pytest
from samples import IMAGES, PICTURE, OnlyDLPack, rgb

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


def test_names_select(model, clean):
    assert clean[clean.names == "red square"] == clean["blue disc" != clean.names] == clean[1:]  # noqa: SIM300
    assert (
        clean[(clean.names == "blue disc") & (clean.scores > 0.5)]
        == clean[np.isin(clean.names, ["blue disc"])]
        == clean[:1]
    )
    assert np.array_equal(clean.boxes[clean.names == "blue disc"], clean.boxes[:1])
    assert np.flatnonzero(model.names == "blue disc").tolist() == [1]
    assert ("red square" in clean, "red square" in clean[:1], clean[0] in clean) == (True, False, True)
    assert len(clean[:0][clean[:0].names == "blue disc"]) == 0
    with pytest.raises(TypeError, match="name"):
        assert 0 in clean


@pytest.mark.parametrize("index", [True, False, np.False_, None, "blue disc", np.array([[0], [1]])])
def test_what_is_no_selection_is_refused(clean, index):
    with pytest.raises(ng.ArgumentTypeError, match="a mask such as"):
        clean[index]


def test_a_part_does_not_keep_the_whole(clean):
    assert not np.shares_memory(clean[:1].boxes, clean.boxes)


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


CROPS = {
    "array": lambda frame: frame[:, :16][:16],
    "memoryview": lambda frame: memoryview(frame[:16, :16]),
    "dlpack": lambda frame: OnlyDLPack(frame[:, :16]),
}


@pytest.mark.parametrize("crop", CROPS)
def test_a_crop_counts_as_its_whole_frame(model, monkeypatch, crop):
    monkeypatch.setattr(ng._source, "KEPT_BYTES", 3 * rgb().nbytes)
    results, frames = [], []
    for _ in range(10):
        frames.append(weakref.ref(frame := rgb()))
        results.append(model.detect(CROPS[crop](frame)))
    assert [frame() is not None for frame in frames] == [False] * 7 + [True] * 3


def test_a_small_crop_does_not_keep_a_huge_array(model, monkeypatch):
    monkeypatch.setattr(ng._source, "KEPT_BYTES", 100_000)
    alive = weakref.ref(mosaic := np.zeros((400, 400, 3), np.uint8))
    found = model.detect(mosaic[:16, :16])
    del mosaic
    assert (alive(), found.draw().width) == (None, 16)


def test_crops_of_one_frame_count_once(model, monkeypatch):
    frame = rgb()
    monkeypatch.setattr(ng._source, "KEPT_BYTES", 3 * frame.nbytes)
    results = [model.detect(frame[:, :width]) for width in range(20, 30)]
    assert [found.draw().width for found in results] == list(range(20, 30))


def test_a_result_keeps_no_pil_image_with_its_open_file(model, clean):
    alive = weakref.ref(image := PIL.Image.open(PICTURE))
    found = model.detect(image)
    image.close()
    del image
    assert alive() is None
    assert np.array_equal(found.draw(), clean.draw())


def test_nothing_is_drawn_on_another_picture(model, tmp_path):
    pixels, path = rgb(), shutil.copy(PICTURE, tmp_path)
    of_array, of_file = model.detect([pixels, path])
    pixels[:10] = 1
    assert np.array_equal(of_array.draw(), of_array.draw(pixels))
    pixels[:] = 1
    os.utime(path, (1, 1))
    for found in of_array, of_file:
        with pytest.raises(ng.ArgumentError, match="Pass the image"):
            found.draw()


def test_a_drawn_picture_does_not_replace_its_original(model, tmp_path):
    path = shutil.copy(PICTURE, tmp_path)
    (tmp_path / "link.png").symlink_to(path)
    with PIL.Image.open(path) as image:
        drawn = [model.detect(path).draw(), model.detect(image).draw(), model.detect(rgb()).draw(path)]
    for picture in drawn:
        for name in "clean.png", "link.png":
            with pytest.raises(ng.ArgumentError, match="is an input"):
                picture.save(tmp_path / name)
        picture.save(tmp_path / "drawn.png")
    assert (tmp_path / "clean.png").read_bytes() == PICTURE.read_bytes()
