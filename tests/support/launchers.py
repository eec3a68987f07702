"""Starts ranks with the real launchers of Open MPI and MPICH. Their traffic stays on this machine."""

import os
import platform
import shlex
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import optional
import pytest

FAMILIES = ["openmpi", "mpich"]
_OPEN_MPI = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1"]
_LOCAL = {
    "openmpi": [*_OPEN_MPI, "--mca", "btl", "self,vader"],
    # `sm` would add reads of other processes' memory, on which AddressSanitizer crashes.
    "mpich": ["-launcher", "fork", "-localhost", "127.0.0.1", "-hosts", "127.0.0.1", "-genv", "UCX_TLS", "self,mm"],
}
# MPI and PoCL's compiler do not free all that they allocate.
ALLOW_LEAKS = "detect_leaks=0"
_WITH_LEAKS = ["env", f"LSAN_OPTIONS={ALLOW_LEAKS}"]


def _program(family):
    if family == "mpich" and platform.freedesktop_os_release().get("UBUNTU_CODENAME") == "noble":
        optional.absent("the MPICH of Ubuntu 24.04 starts every rank as a job of its own")
    return shutil.which(f"mpirun.{family}") or optional.absent(f"needs mpirun.{family}")


def _one_rank_each(commands):
    """The launchers' own way, with colons, crashes the Open MPI of Debian 13."""
    cases = " ".join(f"{rank}) exec {shlex.join(map(str, command))};;" for rank, command in enumerate(commands))
    return ["-n", str(len(commands)), "sh", "-c", f"case ${{OMPI_COMM_WORLD_RANK-$PMI_RANK}} in {cases} esac"]


def mpirun(family, *commands, options=()):
    """The command line that gives each of `commands` a rank."""
    # Version 4 of Open MPI keeps to the loopback so. Version 5 refuses that as an option, and ignores the variable.
    loopback = "OMPI_MCA_oob_tcp_if_include=lo"
    return [*_WITH_LEAKS, loopback, _program(family), *_LOCAL[family], *options, *_one_rank_each(commands)]


class TwoHosts:
    """Network namespaces with a veth pair between them and no other way out. Each also has a host name of its own."""

    NETWORK, ADDRESSES = "192.0.2.0/24", ("192.0.2.1", "192.0.2.2")

    def __init__(self, folder):
        self.names = [f"nightglass-{os.getpid()}-{side}" for side in "ab"]
        self._shell = Path(folder, "remote-shell")
        self._shell.write_text(
            f'#!/bin/sh\nshift\nexec ip netns exec {self.names[1]} unshare --uts sh -c "hostname second; $*"\n'
        )
        self._shell.chmod(0o755)

    def inside(self, side, *command):
        line = ["ip", "netns", "exec", self.names[side], *command]
        return subprocess.run(line, check=True, capture_output=True, text=True).stdout

    def sent_bytes(self, side):
        (row,) = (row for row in self.inside(side, "cat", "/proc/net/dev").splitlines() if "wire:" in row)
        return int(row.partition(":")[2].split()[8])

    def mpirun(self, *commands):
        settings = {
            "plm_rsh_agent": self._shell,
            "btl": "self,tcp",
            "btl_tcp_if_include": self.NETWORK,
            "oob_tcp_if_include": self.NETWORK,
            "rtc": "^hwloc",  # its shared map of the machine does not expect two hosts on one
        }
        options = [str(word) for setting in settings.items() for word in ("--mca", *setting)]
        launcher = [_program("openmpi"), *_OPEN_MPI, *options, "--host", ",".join(self.ADDRESSES)]
        return ["ip", "netns", "exec", self.names[0], *_WITH_LEAKS, *launcher, *_one_rank_each(commands)]


@contextmanager
def two_hosts(folder):
    hosts = TwoHosts(folder)
    with ExitStack() as made:
        try:
            for name in hosts.names:
                subprocess.run(["ip", "netns", "add", name], check=True, capture_output=True)
                made.callback(subprocess.run, ["ip", "netns", "delete", name], check=True)
            hosts.inside(
                0, "ip", "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", hosts.names[1]
            )
            hosts.inside(1, "unshare", "--uts", "true")
        except FileNotFoundError:
            optional.absent("needs iproute2")
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("needs the right to make namespaces")
        for side, address in enumerate(hosts.ADDRESSES):
            hosts.inside(side, "ip", "address", "add", f"{address}/24", "dev", "wire")
            for link in "lo", "wire":
                hosts.inside(side, "ip", "link", "set", link, "up")
        yield hosts
