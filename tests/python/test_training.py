"""Trainer and train."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import nightglass as ng

DATA = Path(__file__).resolve().parents[1] / "data"


@pytest.mark.parametrize("name", ["12-two-heads-graph", "11-no-boxes", "14-classifier"])
def test_steps_give_darknets_losses(name, tmp_path):
    case = DATA / "train" / name
    expected, truth = (json.loads((case / file).read_text()) for file in ("expected.json", "truth.json"))
    trainer = ng.Trainer(case / "net.cfg", weights=case / "start.weights", device="cpu", precision="fp32")
    losses = [trainer.step(np.load(case / "input.npy"), truth.get("boxes") or truth["labels"]) for _ in range(3)]
    assert losses == pytest.approx(expected[expected["target"] + "_loss"], rel=2e-5)
    assert trainer.iteration == expected["iteration"][-1]
    trainer.save(tmp_path / "after.weights")
    recorded = case / f"{expected['target']}_after3.weights"
    assert np.fromfile(tmp_path / "after.weights", np.float32) == pytest.approx(
        np.fromfile(recorded, np.float32), abs=1e-4
    )


@pytest.mark.parametrize("truths", [None, [[[0, 0.5, 0.5]]] * 16, [[[0.5, 0.5, 0.5, 0.1, 0.1]]] * 16, ["a"] * 16, [[]]])
def test_wrong_truths_are_refused_and_spoil_nothing(truths):
    trainer = ng.Trainer(DATA / "messy/cfg/clean.cfg", device="cpu")
    assert trainer.info.input == (3, 64, 64)
    images = np.zeros((16, *trainer.info.input), np.float32)
    with pytest.raises(ng.ArgumentError):
        trainer.step(images, truths)
    assert trainer.step(images, [[]] * 16) > 0


def test_saving_keeps_the_starting_weights_and_the_cfg(tmp_path):
    cfg, weights = (
        Path(shutil.copy(DATA / "messy" / name, tmp_path)) for name in ("cfg/clean.cfg", "weights/clean.weights")
    )
    for path in cfg, weights:
        path.chmod(0o644)
    start = weights.read_bytes()
    trainer = ng.Trainer(cfg, weights, device="cpu")
    trainer.step(np.zeros((16, *trainer.info.input), np.float32), [[]] * 16)
    for _ in range(2):
        trainer.save(weights)
    assert weights.read_bytes() != start
    assert [path.read_bytes() for path in tmp_path.glob("*.old*")] == [start]
    with pytest.raises(ng.ArgumentError, match="is an input"):
        trainer.save(cfg)


def test_an_interruption_saves_and_the_run_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(DATA / "messy")
    job = {"data": "data/clean.data", "cfg": "cfg/clean.cfg", "device": "cpu", "out": tmp_path}

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ng.train(**job, iterations=100_000, progress=interrupt)
    reached = ng.Trainer(job["cfg"], tmp_path / "clean_last.weights", device="cpu").iteration
    heard = []
    result = ng.train(**job, iterations=reached + 2, resume=True, evaluate=True, progress=heard.append)
    assert [(step.iteration, step.score is None) for step in heard] == [(reached + 1, True), (reached + 2, False)]
    assert (result.ending, result.weights) == ("finished", tmp_path / "clean_final.weights")


def test_editing_the_cfg_meanwhile_does_not_reach_the_run(tmp_path, monkeypatch):
    monkeypatch.chdir(DATA / "messy")
    cfg = tmp_path / "sizes.cfg"
    cfg.write_text(Path("cfg/clean.cfg").read_text().replace("truth_thresh=1", "truth_thresh=1\nrandom=1"))
    job = {"data": "data/clean.data", "cfg": cfg, "device": "cpu", "iterations": 32, "evaluate": True}
    calm = ng.train(**job, out=tmp_path / "calm")
    edited = ng.train(**job, out=tmp_path / "edited", progress=lambda _: cfg.write_text("[net]\nbatch=1\n"))
    assert edited.weights.read_bytes() == calm.weights.read_bytes()
    assert edited.best_score == calm.best_score


def test_labels_that_change_meanwhile_do_not_reach_the_scores(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DATA / "messy", tmp_path / "messy", copy_function=shutil.copyfile))

    def spoil(_):
        for labels in Path("set").glob("*.txt"):
            labels.write_text("0 0.1 0.1 0.1 0.1\n")

    job = {"device": "cpu", "iterations": 12, "clear": True, "evaluate": True, "progress": spoil}
    assert ng.train("data/clean.data", "cfg/clean.cfg", "weights/clean.weights", **job).best_score == 1


def test_sigterm_saves(tmp_path, monkeypatch):
    monkeypatch.chdir(DATA / "messy")

    def terminate(_):
        signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit):
        ng.train("data/clean.data", "cfg/clean.cfg", device="cpu", out=tmp_path, iterations=100_000, progress=terminate)
    assert (tmp_path / "clean_last.state").exists()
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_dataset_trains_to_a_folder_that_loads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pictures = shutil.copytree(DATA / "messy/set", tmp_path / "pictures", copy_function=shutil.copyfile)
    names = DATA / "messy/names/clean.names"
    options = {"device": "cpu", "iterations": 3, "batch": 2, "size": (64, 32)}
    prepared = ng.prepare(pictures, DATA / "shapes", out="prepared", names=names, **options)
    assert (prepared.size, prepared.batch, prepared.iterations) == ((64, 32), 2, 3)
    assert any("anchors" in problem.text for problem in prepared.problems)

    steps = []
    result = ng.train(ng.Dataset(pictures, names=names), DATA / "shapes", progress=steps.append, **options)
    assert [(step.iteration, step.iterations) for step in steps] == [(1, 3), (2, 3), (3, 3)]
    assert steps[-1].score == pytest.approx(result.best_score)
    assert (result.folder, result.report.is_file()) == (Path("run"), True)
    assert (result.folder / "model.cfg").read_text() == prepared.cfg.read_text()
    assert list(ng.load("run", device="cpu").info.names) == ["red square", "blue disc"]

    by_keyword = ng.train(data=prepared.data, cfg=prepared.cfg, weights=prepared.weights, device="cpu")
    assert (by_keyword.iteration, by_keyword.folder.name, by_keyword.report) == (3, "prepared", None)
