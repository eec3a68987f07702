"""train on several ranks: threads of one process, and the processes of mpirun."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from command import BINARY, ENVIRONMENT, MESSY, Result
from launchers import ALLOW_LEAKS, FAMILIES, mpirun, two_hosts
from PIL import Image

CFG, DATA = Path("cfg/clean.cfg"), Path("data/clean.data")
START = Path("weights/clean.weights")
STATE = Path("out/clean_last.state")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(MESSY, tmp_path / "messy", copy_function=shutil.copyfile))
    edit(CFG, "batch=16\nsubdivisions=1", "batch=8\nsubdivisions=4")
    # A constant rate, so that a run's length does not change its start.
    edit(CFG, "burn_in=20\nmax_batches=200\npolicy=steps\nsteps=160,180\nscales=0.1,0.1", "")


def train(*arguments, device="cpu", iterations=4):
    words = [BINARY, "train", DATA, CFG, "--weights", START, "--clear", "--json", "--iterations", iterations]
    return [str(word) for word in (*words, "--device", device, *arguments)]


def elsewhere(command):
    """In a copy of the files, as on another machine."""
    if not Path("../other").exists():
        shutil.copytree(".", "../other", ignore=shutil.ignore_patterns("out"))
    return ["env", "--chdir=../other", *command]


def run(command, status=0, **variables):
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT | variables, timeout=120)
    assert done.returncode == status, done.stderr
    return Result(done.returncode, done.stdout, done.stderr)


def final(folder="out"):
    return Path(folder, "clean_final.weights").read_bytes()


def assert_same_training(folder, expected):
    start, got, wanted = (
        np.frombuffer(file[20:], np.float32) for file in (START.read_bytes(), final(folder), final(expected))
    )
    assert final(folder)[:20] == final(expected)[:20]
    assert np.abs(got - wanted).max() <= 1e-6 + 2e-4 * np.abs(wanted - start).max()
    tables = (csv.DictReader(Path(name, "clean_metrics.csv").read_text().splitlines()) for name in (folder, expected))
    losses, wanted_losses = ([float(row["loss"]) for row in table] for table in tables)
    assert losses == pytest.approx(wanted_losses, rel=2e-5)


def noting_pid(command):
    return ["sh", "-c", 'echo $$ >rank.pid; exec "$@"', "sh", *command]


def signal_rank(number):
    os.kill(int(Path("rank.pid").read_text()), number)


@contextmanager
def under_way(command):
    edit(DATA, "classes=2", "classes=2\nsavelast=10")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=ENVIRONMENT) as job:
        try:
            while job.poll() is None and not STATE.exists():
                time.sleep(0.005)
            yield job
        finally:
            job.terminate()


def ending_of(job, wrong_statuses=(0, 99)):
    output, _ = job.communicate(timeout=60)
    assert job.returncode not in wrong_statuses, output
    return output


def saved_iteration():
    """From the header of the weights inside the state."""
    return int.from_bytes(STATE.read_bytes()[72:80], "little") // 8


@pytest.mark.parametrize("family", FAMILIES)
def test_ranks_give_the_weights_of_one_and_the_first_alone_writes_and_prints(family):
    run(train("--out", "alone"))
    run(train("--out", "threads", device="cpu,cpu,cpu"))
    command = train("--map", "--samples", "samples")
    result = run(mpirun(family, command, elsewhere(command), elsewhere(command)))
    assert result.only["ending"] == "finished"
    assert result.err.count("Training on") == result.err.count("3 ranks share each batch, and exchange by MPI") == 1
    assert "cannot share 4 subdivisions evenly" in result.err
    assert_same_training("out", "alone")
    assert final() == final("threads")
    assert len(list(Path("samples").iterdir())) == 8
    assert not Path("../other/out").exists()
    assert not Path("../other/samples").exists()


def test_two_hosts_give_the_weights_of_one(tmp_path):
    run(train("--out", "alone"))
    with two_hosts(tmp_path) as hosts:
        run(hosts.mpirun(train(), elsewhere(train())))
        assert hosts.sent_bytes(1) > 4 * len(final()) * 0.9
    assert_same_training("out", "alone")
    run(train("--out", "threads", device="cpu,cpu"))
    assert final() == final("threads")


@pytest.mark.parametrize(("family", "words"), [("openmpi", r"rank 1 .*\ssignal 9"), ("mpich", "BAD TERMINATION")])
def test_a_killed_rank_ends_the_job_and_the_run_resumes_to_the_same_bytes(family, words):
    edit(CFG, "truth_thresh=1", "truth_thresh=1\nrandom=1")
    long = train(iterations=100_000)
    with under_way(mpirun(family, long, noting_pid(long))) as job:
        signal_rank(signal.SIGKILL)
        # MPICH 4.2's launcher now and then reports the kill in words, and yet exits with 0.
        assert re.search(words, ending_of(job, [99]) if family == "mpich" else ending_of(job))
    reached = saved_iteration()
    resume = train("--resume", iterations=reached + 3)
    assert f"Going on from iteration {reached}" in run(mpirun(family, resume, elsewhere(resume))).err
    run(train("--out", "unbroken", device="cpu,cpu", iterations=reached + 3))
    assert final() == final("unbroken")


def test_a_run_resumes_with_other_numbers_of_ranks():
    edit(CFG, "filters=12", "filters=12\ndont_update=3")
    run(train("--out", "alone", iterations=5))
    run(train(device="cpu,cpu", iterations=1))
    for last, ranks in (2, 4), (3, 1), (5, 3):
        run(train("--resume", device=",".join(["cpu"] * ranks), iterations=last))
    assert_same_training("out", "alone")
    raised = run(train("--resume", device=",".join(["cpu"] * 5), iterations=6)).err
    assert "subdivisions is raised from 4 to 8, so that each of the 5 ranks has a mini-batch" in raised


@pytest.mark.parametrize("family", FAMILIES)
def test_a_signal_to_any_rank_stops_all_and_saves(family):
    long = train(iterations=100_000)
    with under_way(mpirun(family, long, noting_pid(long))) as job:
        signal_rank(signal.SIGTERM)
        (line,) = (line for line in ending_of(job).splitlines() if line.startswith("{"))
    assert (json.loads(line)["ending"], json.loads(line)["iteration"]) == ("stopped", saved_iteration())


def test_a_rank_that_falls_silent_is_given_up_on():
    long = train(iterations=100_000)
    impatient = ["env", "NIGHTGLASS_RANK_TIMEOUT=2", *long]
    with under_way(mpirun("openmpi", impatient, noting_pid(long))) as job:
        signal_rank(signal.SIGSTOP)
        assert re.search("have not answered for 2 s.*The last good checkpoint", ending_of(job))


def test_a_rank_that_exits_before_it_joins_is_given_up_on():
    result = subprocess.run(
        mpirun("mpich", train(), ["true"]),
        capture_output=True,
        text=True,
        timeout=30,
        env=ENVIRONMENT | {"NIGHTGLASS_RANK_TIMEOUT": "1"},
    )
    assert result.returncode == 1
    assert "have not answered for 1 s" in result.stderr


def test_all_run_out_of_patience_together():
    edit(CFG, "learning_rate=0.001", "learning_rate=0")
    edit(CFG, "batch=8\nsubdivisions=4\nwidth=64\nheight=64", "batch=2\nwidth=32\nheight=32")
    CFG.write_text(CFG.read_text().replace("batch_normalize=1", ""))
    command = [word for word in train("--patience", 1, iterations=1000) if word not in ("--weights", str(START))]
    result = run(mpirun("openmpi", command, command)).only
    assert (result["ending"], result["iteration"]) == ("out_of_patience", 200)


def test_divergence_is_told_once():
    edit(CFG, "learning_rate=0.001", "learning_rate=1e9")
    command = train(iterations=50)
    assert run(mpirun("mpich", command, command), status=1).err.count("learning_rate is too high") == 1
    assert not Path("out/clean_final.weights").exists()


def test_a_file_that_goes_bad_on_one_rank_ends_all_after_a_checkpoint():
    # With so little memory for the cache, this image is read each time that it is drawn.
    Image.new("RGB", (1400, 1400)).save(first_image("."))
    long = train("--memory-limit", "8M", iterations=100_000)
    with under_way(mpirun("mpich", long, elsewhere(long))) as job:
        first_image("../other").unlink()
        output = ending_of(job)
    assert re.search(rf"error: rank 1 on .*{first_image('.').name}.* from iteration {saved_iteration()};", output)
    assert output.count("error:") == 1


def first_image(folder):
    return Path(folder, Path("lists/clean.txt").read_text().split()[0])


@pytest.mark.parametrize(
    ("spoil", "more", "words"),
    [
        (
            lambda other: edit(other / CFG, "decay=0.0005", "decay=0.0006"),
            ["--seed", 1],
            r"clean.cfg: rank 0 .*\n.*seed",
        ),
        (lambda other: edit(first_image(other).with_suffix(".txt"), "0.", "0.1"), [], "the labels of .*image 1 of"),
        (
            lambda other: Image.open(first_image(".")).rotate(90).save(first_image(other)),
            [],
            r"image 1 of .* has \d+ bytes",
        ),
        (lambda other: (other / START).unlink(), [], r"rank 1 on \S+: .*clean.weights"),
    ],
    ids=["cfg and seed", "labels", "image", "missing"],
)
def test_ranks_that_differ_are_told_how(spoil, more, words):
    second = elsewhere(train(*more))
    spoil(Path("../other"))
    error = run(mpirun("mpich", train(), second), status=1).err
    assert len(re.findall(words, error, re.DOTALL)) == 1, error
    assert not STATE.exists()


@pytest.mark.parametrize(
    "variables",
    [
        {"PMI_RANK": "1", "PMI_SIZE": "2", "UCX_TLS": "self,sm"},
        {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2", "OMPI_MCA_ess_singleton_isolated": "1"},
    ],
    ids=["hydra", "slurm"],
)
def test_a_rank_that_finds_no_others_does_not_train_alone(variables):
    quiet = {"LSAN_OPTIONS": ALLOW_LEAKS, "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self"}
    assert "is one rank of several" in run(train(), status=1, **variables, **quiet).err
    assert not Path("out").exists()
    run(train(), NIGHTGLASS_MPI="off", **variables)


@pytest.mark.parametrize(
    ("device", "status", "words"),
    [
        (",".join(["cpu"] * 9), 2, "a batch of 8, which 9 ranks cannot share"),
        ("cpu,", 2, 'rank 1 on .*there is no device ""'),
        ("cpu,7", 1, "there is no device cpu:7"),
        ("cpu,reference", 1, "the kind of device: .* cpu in fp32, .* reference in fp32"),
    ],
)
def test_lists_of_devices_that_cannot_work(device, status, words):
    assert re.search(words, run(train(device=device), status=status).err)
