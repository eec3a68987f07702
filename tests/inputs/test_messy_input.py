"""Every row of rows.py, on every way in that does its job."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from rows import CLEAN, DETECTION, EVALUATION, LISTS, TRAINING, refused
from ways import CFG, PROGRAMS, WAYS, WEIGHTS, Darknet, Libdarknet, run


def cases(job, table):
    # The library's callers choose the letterbox themselves, as they do in Darknet's.
    pairs = [(way, file) for way in WAYS for file in table if (way, file) != (Libdarknet, "cfg/letter-box.cfg")]
    return [pytest.param(way, file, id=f"{way.__name__}-{file}") for way, file in pairs if hasattr(way, job)]


def assert_said(outcome, expected):
    assert outcome.ok == (expected.result is not None), outcome.said
    for word in expected.words:
        assert re.search(rf"(?<!\d){re.escape(word)}(?!\d)", outcome.said), f"{word!r} is not in {outcome.said!r}"


def assert_warned_only_if_expected(outcome, expected):
    assert ("warning" in outcome.said) == bool(expected.words), outcome.said


def assert_found(found, expected, slack=1):
    """Allows for Darknet's rounding of what it prints."""
    assert [row[0] for row in sorted(found)] == [row[0] for row in expected]
    for (_, score, *box), (_, right_score, *right_box) in zip(sorted(found), expected, strict=True):
        assert score == pytest.approx(right_score, abs=0.01 * slack + 1e-9)
        assert box == pytest.approx(right_box, abs=slack)


@pytest.mark.parametrize(("way", "file"), cases("detect", DETECTION))
def test_detection(way, file, capfd):
    files = {"cfg": CFG, "weights": WEIGHTS, "names": "names/clean.names", "images": "images/clean.png"}
    files[file.partition("/")[0]] = file
    outcome, expected = (way(capfd) if way is Libdarknet else way()).detect(*files.values()), DETECTION[file]
    assert_said(outcome, expected)
    if outcome.ok:
        assert_warned_only_if_expected(outcome, expected)
        assert_found(outcome.result, expected.result, slack=2 if file.endswith(".jpg") else 1)
    else:
        assert file in outcome.said
        assert not outcome.result
    assert capfd.readouterr() == ("", "")


def as_data(file):
    if file.lower().endswith(".png"):
        Path("my.txt").write_text(file, encoding="utf-8")
        file = "my.txt"
    if file.endswith(".txt"):
        Path("my.data").write_text(f"classes=2\ntrain={file}\nvalid={file}\nnames=names/clean.names\n")
        file = "my.data"
    return file


@pytest.mark.parametrize(("way", "file"), cases("evaluate", EVALUATION))
def test_evaluation(way, file, capfd):
    outcome, expected = way().evaluate(as_data(file)), EVALUATION[file]
    assert_said(outcome, expected)
    assert outcome.result == expected.result
    if outcome.ok:
        assert_warned_only_if_expected(outcome, expected)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("way", "file"), cases("train", TRAINING))
def test_training(way, file, capfd):
    for folder in ["out", "backup", "My Drive/backup"]:
        shutil.rmtree(folder, ignore_errors=True)
    files = {"data": "data/clean.data", "cfg": CFG, "weights": ""} | {file.partition("/")[0]: file}
    outcome = way().train(*files.values())
    assert_said(outcome, TRAINING[file])
    backup = {"backup-missing": "out/not/made/yet", "escaped-space": "My Drive/backup"}.get(Path(file).stem, "out")
    assert Path(backup, Path(files["cfg"]).stem + "_final.weights").exists() == outcome.ok
    assert capfd.readouterr() == ("", "")


def weights_after_training_on(picture, *options):
    arguments = [as_data(f"labels/{picture}.png"), CFG, "--out", "out", "--overwrite", "--device", "cpu", *options]
    ok, _, err = run("nightglass", "train", *arguments)
    assert ok, err
    return Path("out/clean_final.weights").read_bytes()


def test_training_obeys_exif_unless_told_not_to():
    clean = weights_after_training_on("clean")
    assert weights_after_training_on("turned") == clean
    assert weights_after_training_on("wrongly-tagged") != clean
    assert weights_after_training_on("wrongly-tagged", "--ignore-exif") == clean


def test_training_clips_a_box_to_its_picture():
    assert weights_after_training_on("overhanging") == weights_after_training_on("clipped")


@pytest.mark.parametrize("way", PROGRAMS)
def test_a_backup_folder_that_cannot_be_written(way, monkeypatch):
    if os.geteuid() == 0:
        as_a_user = ["setpriv", "--bounding-set=-dac_override"]
        if not shutil.which("setpriv") or subprocess.run([*as_a_user, "true"]).returncode != 0:
            pytest.skip("root may write anywhere, and cannot give that up here")
        monkeypatch.setattr("ways.LAUNCHER", as_a_user)
    Path("locked").mkdir(mode=0o555, exist_ok=True)
    Path("my.data").write_text("classes=2\ntrain=lists/clean.txt\nbackup=locked/backup\n")
    outcome = way().train("my.data", CFG, "")
    assert_said(outcome, refused("locked/backup", "cannot be written", "Permission denied"))


@pytest.mark.parametrize("name", LISTS.split())
def test_darknet_takes_lists_on_standard_input(name):
    def found(list_name):
        return Darknet().test("data/clean.data", CFG, WEIGHTS, input=Path(f"lists/{list_name}.txt").read_bytes())

    outcome = found(name)
    assert (outcome.ok, len(outcome.result)) == (True, 8)
    assert outcome.result == found("clean").result


def test_a_folder_passes_over_no_picture_in_silence(tmp_path):
    shutil.copy("images/clean.png", tmp_path / "b.PNG")
    (tmp_path / "a.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    (tmp_path / "Thumbs.db").write_bytes(b"\xd0\xcf\x11\xe0")
    ok, out, err = run("nightglass", "detect", CFG, tmp_path, "--weights", WEIGHTS, "--device", "cpu")
    assert not ok
    assert "a.HEIC: is a HEIC image" in err
    assert f"b.PNG: 128x96, {len(CLEAN)} detections" in out
    assert "Thumbs" not in out + err
