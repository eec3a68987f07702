"""-gpus, on two of PoCL's devices where there are no cards, and the command under mpirun."""

import subprocess
from pathlib import Path

import optional
import pytest
from darknet_command import BINARY, MODEL, darknet, edit
from launchers import ALLOW_LEAKS, mpirun

TRAIN = ["detector", "train", *MODEL, "-clear"]


@pytest.fixture(autouse=True)
def short_run(folder):
    edit(MODEL[1], "batch=16", "batch=2")
    edit(MODEL[1], "max_batches=200", "max_batches=2")


def assert_logs_one_run_of_two_mini_batches(out, err):
    assert out.count(" 4 images, ") == 1
    assert err.count("Region 8 Avg") == 4
    assert err.count("2 devices share each batch") == 1
    assert Path("out/clean_final.weights").exists()


def test_gpus_share_each_batch(monkeypatch):
    monkeypatch.setenv("NIGHTGLASS_DEVICE", "opencl")
    monkeypatch.setenv("POCL_DEVICES", "pthread pthread")
    monkeypatch.setenv("LSAN_OPTIONS", ALLOW_LEAKS)
    if (
        "opencl:1"
        not in subprocess.run([BINARY.with_name("nightglass"), "doctor"], capture_output=True, text=True).stdout
    ):
        optional.absent("needs two OpenCL devices")
    result = darknet(*TRAIN, "-gpus", "1,0")
    assert "trains it on opencl:1" in result.err
    assert_logs_one_run_of_two_mini_batches(result.out, result.err)


def test_gpus_says_when_it_has_no_effect():
    assert "-gpus has no effect" in darknet(*TRAIN, "-gpus", "0,1", "-i", 0).err
    assert "-gpus" in darknet(*TRAIN, "-gpus", "0,x", status=1).err


def test_a_rank_without_its_files_ends_the_job():
    job = mpirun("mpich", [BINARY, *TRAIN], ["env", "--chdir=/", BINARY, *TRAIN])
    done = subprocess.run(job, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert "Couldn't open file: data/clean.data" in done.stderr
    assert "rank 1 has exited" in done.stderr


def test_ranks_of_mpirun_keep_one_log():
    rank = [BINARY, *TRAIN]
    done = subprocess.run(mpirun("openmpi", rank, rank), capture_output=True, text=True, timeout=120, check=True)
    assert_logs_one_run_of_two_mini_batches(done.stdout, done.stderr)
