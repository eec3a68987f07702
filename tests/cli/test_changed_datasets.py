"""A run is not scored on pictures that it was trained on, however its dataset changes."""

import random
import shutil
from pathlib import Path

import pytest
from command import MESSY, nightglass
from PIL import Image

MODEL = [MESSY / "cfg/clean.cfg", "--weights", MESSY / "weights/clean.weights"]
ADDED = range(50, 56)


def add_pictures(numbers, folder="set", seed=0):
    """Coloured squares, each with a tiny box that no model finds. So `eval` lists them all among its worst."""
    Path(folder).mkdir(exist_ok=True)
    for n in numbers:
        rng = random.Random(n + seed)
        picture = Image.frombytes("RGB", (12, 12), rng.randbytes(12 * 12 * 3))
        picture.resize((24, 24), Image.Resampling.NEAREST).save(f"{folder}/{n}.png")
        Path(f"{folder}/{n}.txt").write_text(f"{n % 2} {rng.uniform(0.1, 0.9)} {rng.uniform(0.1, 0.9)} 0.01 0.01\n")
    Path(folder, "classes.txt").write_text("a\nb\n")


def train(*options, model=MODEL, dataset="set", command="train"):
    quick = ["--device", "cpu", "--size", 32, "--batch", 2, "--iterations", 1]
    return nightglass(command, dataset, *model, *quick, *options)


def listed(split, run="run"):
    return {Path(line).stem for line in Path(run, f"model_{split}.txt").read_text().splitlines()}


def scored(*options, dataset="set", run="run"):
    result = nightglass("eval", dataset, run, "--device", "cpu", "--json", *options)
    names = {Path(image["source"]).stem for image in result.only["worst_images"]}
    assert len(names) == result.only["images"]
    return names, result.err


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("first"))
        add_pictures(range(20))
        train()
        return Path.cwd()


@pytest.fixture(autouse=True)
def sides(first_run, tmp_path, monkeypatch):
    """Moves to a copy of the first run and its dataset, and changes that so that its own fifth has trained pictures."""
    monkeypatch.chdir(shutil.copytree(first_run, tmp_path / "copy"))
    trained, held_out = listed("train"), listed("valid")
    gone = min(held_out)
    Path(f"set/{gone}.png").unlink()
    add_pictures(ADDED)
    return trained, held_out - {gone}


def test_the_change_shifts_the_usual_fifth(sides):
    Path("run/model_split.txt").unlink()
    names, said = scored()
    assert names & sides[0]
    assert "some of these images may have been trained on" in said


def test_eval_takes_all_that_the_run_was_not_trained_on(sides):
    trained, held_out = sides
    renamed, copied, resized = sorted(trained)[:3]
    for ending in "png", "txt":
        Path(f"set/{renamed}.{ending}").rename(f"set/renamed.{ending}")
    for source, name in (copied, "copy"), (resized, resized):
        Image.open(f"set/{source}.png").resize((48, 48), Image.Resampling.NEAREST).save(f"set/{name}.png")
    shutil.copy(f"set/{copied}.txt", "set/copy.txt")
    new = {str(n) for n in ADDED}
    assert scored()[0] == held_out | new

    fifth, said = scored("--split", "valid")
    assert (len(fifth), "warning" in said) == (5, False)
    assert held_out < fifth < held_out | new


def test_namesakes_in_another_dataset_are_not_taken_for_the_runs():
    add_pictures(range(10), "other", seed=100)
    assert len(scored(dataset="other")[0]) == 10


@pytest.mark.parametrize("way", ["resume", "resume without the record", "continue on two ranks"])
def test_further_training_keeps_each_picture_on_its_side(sides, way):
    trained, held_out = sides
    if way == "resume without the record":
        Path("run/model_split.txt").unlink()
    run = "run" if way.startswith("resume") else "next"
    if run == "run":
        train("--resume", "--iterations", 2)
    else:
        train("--out", run, "--device", "cpu,cpu", "--batch", 4, model=["run"])
    assert trained < listed("train", run)
    assert len(listed("valid", run)) == 5
    assert held_out < listed("valid", run) or way == "resume without the record"
    if way == "resume":
        assert scored()[0] == listed("valid")


def test_a_run_remembers_what_the_one_before_it_was_trained_on(sides):
    add_pictures(range(30, 35), "other")
    start = [shutil.copy("run/model.cfg", "net.cfg"), "--weights", "run/model_last.weights"]
    train("--out", "next", model=start, dataset="other", command="prepare")
    assert not scored("--weights", "next/model_start.weights", run="next")[0] & sides[0]


def test_pictures_that_were_added_to_a_prepared_list_count_as_trained_on(sides):
    Path("more.txt").write_text("".join(f"set/{n}.png\n" for n in ADDED))
    Path("more.data").write_text("classes=2\ntrain=more.txt\n")
    nightglass("train", "more.data", "run/model.cfg", "--out", "run", "--overwrite", "--device", "cpu")
    assert scored()[0] == sides[1]


def test_trained_pictures_are_scored_with_a_warning_where_there_are_no_others(sides):
    for name in sides[1] | set(ADDED):
        Path(f"set/{name}.png").unlink()
    Path("set/50.png").write_text("cut short")
    assert "the model was trained on, so that figures on them flatter it: 16 in all" in scored()[1]
    assert "flatter it: 3 in all" in train("--out", "next", model=["run"], command="prepare").err


def test_a_resumed_run_takes_corrected_names_but_keeps_edited_files():
    shutil.rmtree("set")
    add_pictures(range(20))
    Path("set/classes.txt").write_text("b\na\n")
    Path("run/model.data").write_text("# mine\n")
    assert "model.data" in train("--resume", "--iterations", 2).err
    assert (Path("run/model.names").read_text(), Path("run/model.data").read_text()) == ("b\na\n", "# mine\n")


@pytest.mark.parametrize(
    ("text", "words"),
    [("nightglass split 1\ntrain 7", "model_split.txt:2: is damaged"), ("nightglass split 2", "later")],
)
def test_a_record_that_cannot_be_read_is_named(text, words):
    Path("run/model_split.txt").write_text(text)
    assert words in nightglass("eval", "set", "run", "--device", "cpu", status=1).err
