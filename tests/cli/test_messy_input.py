"""The cfg, weights, names and images rows of tests/data/messy/README.md."""

import pytest
from command import CLEAN, MESSY, PICTURE, assert_found, detect
from messy_files import REFUSED, SAME_AS_CLEAN, assert_mentions


@pytest.fixture(scope="module")
def clean():
    return detect(PICTURE).only


def test_clean_files_give_darknets_boxes(clean):
    assert_found(clean, CLEAN)


@pytest.mark.parametrize(("kind", "name"), SAME_AS_CLEAN)
def test_same_as_clean(clean, kind, name):
    assert detect(PICTURE, **{kind: name}).only == clean


@pytest.mark.parametrize(("kind", "name", "words"), REFUSED)
def test_refused_with_the_reason(kind, name, words):
    result = detect(PICTURE, status=1, **{kind: name})
    assert result.out == ""
    assert_mentions(result.err.replace(str(MESSY), ""), [name, *words])


def test_a_misspelt_key_is_a_warning(clean):
    result = detect(PICTURE, cfg="typo-key.cfg")
    assert result.only == clean
    assert_mentions(result.err, ["warning", "typo-key.cfg", "12", "learning_rate"])


def test_letterbox_follows_the_cfg_unless_overruled(clean):
    boxed = detect(PICTURE, cfg="letter-box.cfg").only
    assert_found(boxed, [("blue disc", 0.79, (86, 36, 27, 37)), ("red square", 0.66, (16, 47, 26, 34))])
    assert detect(PICTURE, "--letterbox").only == boxed
    assert detect(PICTURE, "--no-letterbox", cfg="letter-box.cfg").only == clean


def test_names_beyond_ascii_stay_intact(clean, tmp_path):
    names = (MESSY / "names/non-ascii.names").read_text(encoding="utf-8").splitlines()
    found = detect(PICTURE, "--draw", tmp_path, names="non-ascii.names").only["detections"]
    assert found == [one | {"name": names[one["class_id"]]} for one in clean["detections"]]
    assert (tmp_path / "clean.png").exists()


def detect_images(*names, status=0):
    return detect(*(MESSY / "images" / name for name in names), status=status)


def test_lossless_twins():
    for line in detect_images("alpha.png", "palette.png", "rgb16.png", "plain.tif").lines:
        assert_found(line, CLEAN)


def test_jpeg_twins():
    names = ["clean.jpg", "exif-3.jpg", "exif-6.jpg", "exif-8.jpg", "progressive.jpg", "cmyk.jpg"]
    for line in detect_images(*names).lines:
        assert (line["width"], line["height"]) == (128, 96)
        assert_found(line, CLEAN, pixels=2, confidence=0.02)


def test_exif_can_be_ignored():
    line = detect(MESSY / "images/exif-6.jpg", "--ignore-exif").only
    assert (line["width"], line["height"]) == (96, 128)


def test_grey_twins():
    for line in detect_images("gray-as-rgb.png", "gray.png", "gray16.png").lines:
        assert_found(line, [("blue disc", 0.79, (83, 40, 31, 31)), ("red square", 0.81, (9, 49, 31, 30))])


def test_bad_images_fail_alone():
    reasons = {
        "cut-short.jpg": "cut short",
        "cut-short.png": "cut short",
        "empty.jpg": "is empty",
        "web-page.jpg": "HTML",
        "absent.jpg": "No such file",
    }
    result = detect_images(*reasons, "clean.png", status=1)
    *failures, last = result.lines
    for line, (name, reason) in zip(failures, reasons.items(), strict=True):
        assert list(line) == ["source", "error"]
        assert line["source"].endswith(name)
        assert_mentions(line["error"], [name, reason])
        assert line["error"] in result.err
    assert_found(last, CLEAN)
