"""How many threads the CPU takes when it is not told."""

import json
import os
import subprocess

import pytest
from command import BINARY, ENVIRONMENT

CORES = len(os.sched_getaffinity(0))
PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]

pytestmark = pytest.mark.skipif(CORES < 2, reason="there is one core, whatever the limits")


def threads_under(*launcher):
    command = [*launcher, BINARY, "info", "demo", "--device", "cpu", "--json"]
    return json.loads(subprocess.check_output(command, env=ENVIRONMENT))["threads"]


def test_affinity_is_obeyed():
    assert threads_under("taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))) == 1


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, CORES),
        ({"cpu.max": "max 100000"}, CORES),
        ({"cpu.max": "100000 100000"}, 1),
        ({"cpu.max": "5000 10000"}, 1),
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": f"{CORES + 3}00000 100000"}, CORES),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, CORES),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, 1),
    ],
)
def test_a_container_s_quota_is_obeyed(tmp_path, files, expected):
    for name, line in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(line + "\n")
    # Only the command sees these files in place of its control groups.
    container = [*PRIVATE_MOUNTS, "sh", "-c", 'mount --bind "$0" /sys/fs/cgroup && exec "$@"', tmp_path]
    if subprocess.run([*container, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not have mounts of its own")
    assert threads_under(*container) == expected
