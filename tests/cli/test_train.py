"""train, on a copy of the messy examples."""

import csv
import random
import re
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from command import BINARY, DATA, ENVIRONMENT, MESSY, nightglass
from PIL import Image

LAST, STATE, FINAL = Path("out/clean_last.weights"), Path("out/clean_last.state"), Path("out/clean_final.weights")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(MESSY, tmp_path / "messy", copy_function=shutil.copyfile))


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    listed = [
        entry for entry in nightglass("doctor", "--json").only["devices"] if entry["id"].startswith(request.param)
    ]
    if problem := listed[0].get("problem"):
        pytest.skip(problem)
    return request.param


def command(*arguments, data="data/clean.data", cfg="cfg/clean.cfg", iterations=3, device="cpu"):
    count = ["--iterations", iterations] if iterations else []
    return [str(word) for word in ("train", data, cfg, "--device", device, "--json", *count, *arguments)]


def train(*arguments, status=0, **files):
    return nightglass(*command(*arguments, **files), status=status)


def changed(path, old, new):
    """The file under its own name, with one change."""
    copy = Path("changed") / Path(path).name
    copy.parent.mkdir(exist_ok=True)
    copy.write_text(Path(path).read_text().replace(old, new))
    return copy


def saving_often():
    return changed("data/clean.data", "classes=2", "classes=2\nsavelast=2")


def start(*arguments, **files):
    return subprocess.Popen(
        [BINARY, *command(*arguments, **files)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=ENVIRONMENT
    )


def await_checkpoint(process):
    before = STATE.stat().st_mtime_ns if STATE.exists() else 0
    while process.poll() is None and not (STATE.exists() and STATE.stat().st_mtime_ns != before):
        time.sleep(0.002)


def test_it_learns_and_leaves_weights_metrics_and_a_chart():
    result = train("--map", "--samples", "samples", iterations=300).only
    assert (result["ending"], result["iteration"], result["weights"]) == ("finished", 300, str(FINAL))
    assert result["best_score"] > 0.5
    best = nightglass(
        "eval", "data/clean.data", "cfg/clean.cfg", "--weights", result["best_weights"], "--device", "cpu", "--json"
    )
    assert best.only["map"] == pytest.approx(result["best_score"])
    rows = list(csv.DictReader(Path("out/clean_metrics.csv").read_text().splitlines()))
    assert [row["iteration"] for row in rows if row["mAP"]] == ["100", "200", "300"]
    assert float(rows[-1]["average_loss"]) < float(rows[0]["loss"]) / 5
    assert Image.open("out/clean_chart.png").size == (1120, 800)
    assert len(list(Path("samples").glob("*.png"))) == 16


def test_a_seed_repeats_whatever_the_threads_and_evaluations(device):
    def weights(*arguments):
        train("--overwrite", *arguments, device=device)
        return FINAL.read_bytes()

    assert weights("--seed", 5) == weights("--seed", 5, "--threads", 1, "--map") != weights("--seed", 6)


def test_a_run_killed_at_random_moments_ends_as_an_unbroken_one(device):
    cfg = changed("cfg/clean.cfg", "truth_thresh=1", "truth_thresh=1\nrandom=1")
    files = {"data": saving_often(), "cfg": cfg, "iterations": 125, "device": device}
    train("--out", "unbroken", "--seed", 3, **files)
    delays = random.Random(1)
    for _ in range(20):
        with start("--resume", "--seed", 3, **files) as process:
            await_checkpoint(process)
            time.sleep(delays.uniform(0, 0.03))
            process.kill()
    train("--resume", **files)
    for name in ("clean_final.weights", "clean_last.state", "clean_metrics.csv"):
        assert Path("out", name).read_bytes() == Path("unbroken", name).read_bytes()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves(stop):
    with start(data=saving_often(), iterations=100_000) as process:
        await_checkpoint(process)
        process.send_signal(stop)
        out, _ = process.communicate()
    assert process.returncode == 1
    assert b'"stopped"' in out
    seen = int.from_bytes(LAST.read_bytes()[12:20], "little")
    assert f"Going on from iteration {seen // 16}" in train("--resume", iterations=seen // 16 + 1).err


@pytest.mark.parametrize(("kind", "path"), [("cfg", "cfg/clean.cfg"), ("data", "data/clean.data")])
def test_a_pipe_is_not_taken_for_an_empty_file(kind, path):
    words = [BINARY, *command(**{kind: "/dev/stdin"})]
    done = subprocess.run(words, input=Path(path).read_bytes(), capture_output=True, env=ENVIRONMENT)
    assert done.returncode == 1
    assert b"/dev/stdin: is a pipe" in done.stderr


def test_a_folder_in_use_is_refused():
    with start(data=saving_often(), iterations=100_000) as process:
        await_checkpoint(process)
        refusal = train("--overwrite", status=1).err
        process.kill()
    assert "another run of clean is writing there" in refusal


def test_overwriting_leaves_nothing_that_passes_for_the_new_run():
    train("--map")
    best = Path("out/clean_best.weights").read_bytes()
    train("--overwrite", "--weights", LAST, "--clear")
    assert Path("out/clean_best.weights").read_bytes() == best
    train("--overwrite", "--seed", 9)
    assert not Path("out/clean_best.weights").exists()
    assert Path("out/clean_best.weights.old").read_bytes() == best


def test_an_earlier_run_is_never_replaced_unasked():
    train()
    before = FINAL.read_bytes()
    assert "--resume" in train("--seed", 9, status=1).err
    assert FINAL.read_bytes() == before


def test_a_full_disk_leaves_the_last_checkpoint():
    train()
    before = {path: path.read_bytes() for path in Path("out").iterdir()}

    def little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    done = subprocess.run(
        [BINARY, *command("--resume", iterations=5)],
        capture_output=True,
        text=True,
        env=ENVIRONMENT,
        preexec_fn=little_room,
    )
    assert done.returncode == 1
    assert f"The last good checkpoint is {STATE}, from iteration 3" in done.stderr
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


def test_divergence_stops_and_saves_nothing_that_is_not_finite():
    error = train(data=saving_often(), cfg="cfg/diverges.cfg", iterations=None, status=1).err
    assert "learning_rate" in error
    assert "checkpoint" in error
    assert not Path("out/diverges_final.weights").exists()
    for weights in Path("out").glob("*.weights"):
        nightglass("detect", "cfg/clean.cfg", "--weights", weights, "--device", "cpu", "images/clean.png")


def test_patience_ends_a_run_that_gains_nothing():
    cfg = changed("cfg/clean.cfg", "learning_rate=0.001", "learning_rate=0\nburn_in=0\nbatch=2")
    cfg.write_text(cfg.read_text().replace("batch=16", "").replace("batch_normalize=1", ""))
    result = train("--patience", 2, cfg=cfg, iterations=1000).only
    assert (result["ending"], result["iteration"]) == ("out_of_patience", 300)


@pytest.mark.parametrize("version", [1, 2])
def test_a_state_of_each_format_still_resumes(version):
    Path("out").mkdir()
    shutil.copyfile(DATA / f"checkpoints/format-{version}.state", STATE)
    assert "Going on from iteration 3" in train("--resume", iterations=4).err


def test_a_run_resumes_at_the_size_that_it_was_given():
    train("--size", "96x96")
    shutil.copytree("out", "again")
    shutil.copytree("out", "other")
    train("--resume", iterations=4)
    train("--resume", "--out", "again", "--size", "96x96", iterations=4)
    train("--resume", "--out", "other", "--size", "128x128", iterations=4)
    assert FINAL.read_bytes() == Path("again", FINAL.name).read_bytes() != Path("other", FINAL.name).read_bytes()


@pytest.mark.parametrize(("option", "end"), [(None, 5), (3, 3)])
def test_a_resumed_run_follows_a_raised_max_batches_unless_an_option_replaced_it(option, end):
    cfg = Path("cfg/clean.cfg")
    text = cfg.read_text()
    cfg.write_text(re.sub(r"max_batches *=.*", "max_batches=3", text))
    train(iterations=option)
    cfg.write_text(re.sub(r"max_batches *=.*", "max_batches=5", text))
    assert train("--resume", iterations=None).only["iteration"] == end


def test_a_cfg_that_lost_its_max_batches_spoils_no_state():
    cfg = Path("cfg/clean.cfg")
    cfg.write_text(re.sub(r"max_batches *=.*", "max_batches=3", cfg.read_text()))
    train(iterations=None)
    state = STATE.read_bytes()
    cfg.write_text(cfg.read_text().replace("max_batches=3", ""))
    assert "max_batches" in train("--resume", iterations=None, status=1).err
    assert STATE.read_bytes() == state


@pytest.mark.parametrize(("at", "words"), [(16, "format version 253"), (5000, "damaged"), (0, "damaged")])
def test_a_state_that_cannot_be_read_is_named(at, words):
    train()
    state = bytearray(STATE.read_bytes())
    state[at] ^= 0xFF
    STATE.write_bytes(state)
    assert words in train("--resume", status=1).err


@pytest.mark.parametrize(
    ("arguments", "files", "status", "words"),
    [
        (["--weights", "weights/finished.weights", "--clear"], {}, 0, "3 iterations"),
        ([], {"data": "data/no-valid.data"}, 0, "no valid entry"),
        (["--map"], {"data": "data/no-valid.data"}, 1, "no valid entry"),
        (["--memory-limit", "1K"], {}, 1, "even with 16 subdivisions"),
    ],
)
def test_messy_files(arguments, files, status, words):
    assert words in train(*arguments, status=status, **files).err


def test_a_classifier_learns():
    paths = [Path(f"colours/{name}_{n}.png") for name in ("red", "blue") for n in range(3)]
    paths[0].parent.mkdir()
    for path in paths:
        Image.new("RGB", (20, 14), path.stem.split("_")[0]).save(path)
    Path("all.txt").write_text("\n".join(map(str, paths)))
    Path("labels.txt").write_text("red\nblue\n")
    Path("colours.data").write_text("classes=2\ntrain=all.txt\nvalid=all.txt\nlabels=labels.txt\nbackup=out\n")
    net = "[net]\nbatch=4\nwidth=8\nheight=8\nchannels=3\nlearning_rate=0.1\nangle=20\naspect=0.75\n"
    Path("colours.cfg").write_text(net + "[avgpool]\n[connected]\noutput=2\nactivation=linear\n[softmax]\n")
    assert train("--map", data="colours.data", cfg="colours.cfg", iterations=30).only["best_score"] == 1
