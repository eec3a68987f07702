"""train, on a copy of the messy examples."""

import csv
import random
import re
import resource
import shutil
import signal
import struct
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from command import BINARY, DATA, ENVIRONMENT, MESSY, nightglass
from PIL import Image

LAST, STATE, FINAL = Path("out/clean_last.weights"), Path("out/clean_last.state"), Path("out/clean_final.weights")

BEST = Path("out/clean_best.weights")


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


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


def contents():
    return {path: path.read_bytes() for path in Path("out").iterdir()}


def metrics():
    return list(csv.DictReader(Path("out/clean_metrics.csv").read_text().splitlines()))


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
    rows = metrics()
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
    before = contents()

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
    assert contents() == before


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


def store_released_run(name="clean"):
    Path("out").mkdir()
    return shutil.copyfile(DATA / "checkpoints/format-2.state", Path(f"out/{name}_last.state"))


def test_a_run_stored_by_release_0_1_resumes_to_the_weights_that_it_reaches(device):
    """tests/data/checkpoints/README.md explains the tolerance."""
    stored = store_released_run().read_bytes()
    train("--resume", "--precision", "fp32", iterations=8, device=device)
    assert "Going on from iteration 8" in train("--resume", iterations=8).err
    got, wanted = FINAL.read_bytes(), (DATA / "checkpoints/format-2-resumed.weights").read_bytes()
    assert got[:20] == wanted[:20]
    start, got, wanted = (np.frombuffer(file[20 : len(got)], np.float32) for file in (stored[60:], got, wanted))
    assert np.abs(got - wanted).max() <= 1e-3 * np.abs(wanted - start).max()
    assert [row["iteration"] for row in metrics()] == list("12345678")


def test_a_stored_run_of_a_cfg_with_dots_resumes_unless_it_may_be_anothers():
    store_released_run("net-1")
    for name in ("net-1.1.cfg", "net-1.2.cfg"):
        shutil.copyfile("cfg/clean.cfg", name)
    assert "may be the run of net-1.1.cfg or of net-1.2.cfg" in train("--resume", cfg="net-1.1.cfg", status=1).err
    Path("net-1.2.cfg").unlink()
    result = train("--resume", cfg="net-1.1.cfg", iterations=5)
    assert "Going on from iteration 4" in result.err
    assert result.only["weights"] == "out/net-1_final.weights"
    shutil.copyfile("cfg/clean.cfg", "net-1.2.cfg")
    assert "Going on" not in train("--resume", cfg="net-1.2.cfg").err


def test_cfgs_that_agree_up_to_a_dot_have_runs_of_their_own():
    for name in ("net-1.1", "net-1.2"):
        result = train("--resume", cfg=shutil.copyfile("cfg/clean.cfg", f"{name}.cfg"))
        assert "Going on" not in result.err
        assert result.only["weights"] == f"out/{name}_final.weights"


def swap_labels():
    for path in Path("set").glob("*.txt"):
        path.write_text("".join(f"{1 - int(line[0])}{line[1:]}\n" for line in path.read_text().splitlines()))


def other_pictures():
    for path in Path("set").glob("*.png"):
        Image.open(path).rotate(180).save(path)


def other_classes():
    swap_labels()
    Path("names/clean.names").write_text("cat\ndog\n")


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        (lambda: edit("cfg/clean.cfg", "leaky", "mish"), 1, "clean.cfg:25: activation=mish, and the run had"),
        (lambda: edit("cfg/clean.cfg", "anchors=12", "anchors=9"), 1, "anchors=9,16"),
        (other_pictures, 1, "0 of the 4 images are among the run's 4"),
        (other_classes, 1, "cat, dog"),
        (lambda: edit("cfg/clean.cfg", "=0.001", "=0.0005"), 0, "learning_rate=0.0005, and the run had"),
        (lambda: edit("lists/clean.txt", "set/3.png", ""), 0, "3 of the 3 images are among the run's 4"),
        (lambda: edit("names/clean.names", "disc", "disk"), 0, "blue disk"),
    ],
    ids=["activation", "anchors", "pictures", "classes", "rate", "fewer pictures", "spelling"],
)
def test_only_the_same_job_resumes_a_run(change, status, words):
    train(iterations=1)
    before = contents()
    change()
    assert words in train("--resume", iterations=2, status=status).err
    assert (contents() == before) == (status == 1)


def test_the_best_score_is_one_that_the_best_weights_reach_after_the_labels_change():
    assert train("--map", "--weights", "weights/clean.weights", "--clear").only["best_score"] == 1
    swap_labels()
    assert "best_score" not in train("--resume", iterations=4).only
    result = train("--map", "--resume", iterations=5)
    assert "had the score 1.0000, and now has" in result.err
    best = nightglass("eval", "data/clean.data", "cfg/clean.cfg", "--weights", BEST, "--device", "cpu", "--json")
    assert result.only["best_score"] == pytest.approx(best.only["map"])
    assert best.only["map"] < 0.5


def test_best_weights_that_are_gone_are_not_reported():
    train("--map", "--weights", "weights/clean.weights", "--clear")
    BEST.unlink()
    train("--resume", iterations=4)
    assert BEST.exists()  # the state had them
    BEST.unlink()
    assert "is missing" in train("--map", "--resume", iterations=5).err
    assert BEST.read_bytes() == FINAL.read_bytes()


@pytest.mark.parametrize("name", ["best.weights", "final.weights", "last.weights", "2.weights", "final.weights.old"])
def test_the_starting_weights_outlast_any_number_of_runs(name):
    files = {"data": changed("data/clean.data", "classes=2", "classes=2\nsaveweights=2"), "iterations": 2}
    train(**files)
    start = shutil.copyfile("weights/clean.weights", f"out/clean_{name}")
    for _ in range(2):
        train("--weights", start, "--clear", "--map", "--overwrite", **files)
    assert Path("weights/clean.weights").read_bytes() in contents().values()


def test_starting_weights_that_a_result_links_to_stay_as_they_are():
    before = Path("weights/clean.weights").read_bytes()
    Path("out").mkdir()
    FINAL.symlink_to("../weights/clean.weights")
    train("--weights", "weights/clean.weights", "--clear", "--overwrite")
    assert Path("weights/clean.weights").read_bytes() == before != FINAL.read_bytes()


def test_another_jobs_results_are_kept_for_good_and_a_jobs_own_only_once():
    train(cfg=changed("cfg/clean.cfg", "leaky", "mish"), iterations=1)
    others = contents()
    for seed in range(3):
        train("--overwrite", "--seed", seed, iterations=1)
    assert all(Path(f"{path}.old.1").read_bytes() == data for path, data in others.items() if data)
    assert sorted(path.name for path in Path("out").glob("*final*")) == [
        FINAL.name + end for end in ("", ".old", ".old.1")
    ]


@pytest.mark.parametrize("picture", ["set/sample_000.png", "set/clean_chart.png"])
def test_no_picture_of_the_dataset_is_replaced(picture):
    before = Path(shutil.copyfile("set/0.png", picture)).read_bytes()
    edit("lists/clean.txt", "set/3.png", picture)
    assert f"{picture} is an input" in train("--out", "set", "--samples", "set", status=2).err
    assert Path(picture).read_bytes() == before


def test_the_chart_and_the_samples_do_not_join_a_dataset_that_is_a_folder():
    edit("data/clean.data", "train=lists/clean.txt", "train=set")
    train("--out", "set/run", "--samples", "set/samples", iterations=1)
    assert "have changed" not in train("--out", "set/run", "--resume", iterations=2).err


def test_a_late_checkpoint_is_no_larger_than_an_early_one_and_the_metrics_stay_complete():
    train(cfg=changed("cfg/clean.cfg", "batch=16", "batch=2"), iterations=1)
    # A state of 20,000 iterations, since training that long would take minutes.
    state = bytearray(STATE.read_bytes()[:-8])
    state[72:80] = struct.pack("<Q", 2 * 20_000)
    record = struct.pack("<Qi", 1, 1)
    at = state.rindex(record)
    state[at : at + 28] = struct.pack("<Q", 20_000) + b"".join(
        struct.pack("<i4f", n + 1, 1, 1, 1, -1) for n in range(20_000)
    )
    checksum = 0xCBF29CE484222325
    for byte in state:
        checksum = (checksum ^ byte) * 0x100000001B3 % 2**64
    early = STATE.stat().st_size
    STATE.write_bytes(state + struct.pack("<Q", checksum))

    train("--resume", cfg="changed/clean.cfg", iterations=20_001)
    assert STATE.stat().st_size < early + 2100 * 20
    with Path("out/clean_metrics.csv").open("a") as file:
        file.write("20002,0,0,0,\n200")  # as a run that was killed may leave it
    train("--resume", cfg="changed/clean.cfg", iterations=20_003)
    assert [int(row["iteration"]) for row in metrics()] == list(range(1, 20_004))
    assert float(metrics()[20_001]["loss"]) > 0


def test_a_short_run_of_a_long_schedule_learns():
    edit("cfg/clean.cfg", "burn_in=20\nmax_batches=200", "burn_in=1000\nmax_batches=50000")
    edit("cfg/clean.cfg", "steps=160,180", "steps=40000,45000")
    edit("cfg/clean.cfg", "batch=16", "batch=2")
    edit("cfg/clean.cfg", "learning_rate=0.001", "learning_rate=0.01")
    train(iterations=60)
    rows = metrics()
    assert float(rows[9]["learning_rate"]) == pytest.approx(0.01 * 0.1**4)
    assert float(rows[-1]["loss"]) < float(rows[0]["loss"]) / 5


@pytest.mark.parametrize(
    ("old", "new"),
    [("valid=lists/clean", "valid=empty"), ("valid=lists/clean", "valid=absent"), ("names/clean", "absent")],
)
def test_files_that_only_an_evaluation_reads_are_needed_only_by_it(old, new):
    Path("empty.txt").touch()
    edit("data/clean.data", old, new)
    name = new.removeprefix("valid=")
    assert re.search(f"error: .*{name}", train("--map", status=1).err)
    assert re.search(f"warning: .*{name}", train(iterations=1).err)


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


@pytest.mark.parametrize(("at", "words"), [(16, "format version 252"), (5000, "damaged"), (0, "damaged")])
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


def test_a_resumed_run_goes_on_cutting_tiles():
    train("--out", "out", iterations=2)
    whole = FINAL.read_bytes()
    train("--out", "out", "--overwrite", "--tile", "--map", iterations=2)
    assert FINAL.read_bytes() != whole
    shutil.copytree("out", "again")
    train("--out", "out", "--resume", iterations=4)
    train("--out", "again", "--resume", "--tile", iterations=4)
    assert FINAL.read_bytes() == Path("again", FINAL.name).read_bytes()
