"""Every card has code that NVIDIA's rules let it run, and that fits it. No card is needed."""

import importlib.metadata
import json
import re
import subprocess
from collections import Counter

import optional
import pytest
from command import BINARY, ROOT

# What `nvcc --list-gpu-code` gives.
OLD = [50, 52, 53, 60, 61, 62, 70, 72]
TOOLKITS = {
    "12.0": [*OLD, 75, 80, 86, 87, 89, 90],
    "12.9": [*OLD, 75, 80, 86, 87, 89, 90, 100, 101, 103, 120, 121],
    "13.0": [75, 80, 86, 87, 88, 89, 90, 100, 110, 103, 120, 121],
}
TEGRAS = {53, 62, 72, 87, 88, 101, 110}
JETSONS_WITH_CUDA_12 = {72, 87, 101, 110}
FUTURE = 130

# The limits in the CUDA Programming Guide. They hold for every card that has machine code here.
THREAD_REGISTERS = 255
BLOCK_REGISTERS = 64 << 10
BLOCK_THREADS = 1024
STATIC_SHARED_BYTES = 48 << 10
RESERVED_SHARED_BYTES = 1024  # which the compiler counts in from 9.0 on


def number(code):
    return int(re.match(r"\d+", code)[0])


def runs(code, card):
    """`code` is such as "80-real" for machine code, or "80-virtual" for PTX."""
    if re.match(r"\d+a", code):
        return number(code) == card
    if code.endswith("-virtual"):
        return number(code) <= card
    if card in TEGRAS or number(code) in TEGRAS:
        return number(code) == card
    return number(code) // 10 == card // 10 and number(code) <= card


def unserved(codes, cards):
    return [card for card in cards if not any(runs(code, card) for code in codes)]


def machine_code(codes):
    return [code for code in codes if code.endswith("-real")]


@pytest.fixture
def choose(tmp_path):
    """Calls a function of the build."""

    def call(kind, known, argument):
        script = tmp_path / "choose.cmake"
        script.write_text(f"""
            cmake_minimum_required(VERSION 3.22)
            include("{ROOT}/cmake/CudaArchitectures.cmake")
            nightglass_{kind}_architectures(chosen "{";".join(map(str, known))}" "{argument}")
            message("${{chosen}}")
        """)
        done = subprocess.run(["cmake", "-P", script], check=True, capture_output=True, text=True)
        return done.stderr.strip().split(";")

    return call


def test_the_rules():
    cards = [61, 75, 80, 86, 87, 90, 120]
    assert unserved(["80-real"], cards) == [61, 75, 87, 90, 120]
    assert unserved(["86-virtual"], cards) == [61, 75, 80]
    assert unserved(["90a-real", "90a-virtual", "87-real"], [*cards, 89]) == [61, 75, 80, 86, 120, 89]


@pytest.mark.parametrize("processor", ["x86_64", "aarch64"])
@pytest.mark.parametrize("toolkit", TOOLKITS)
def test_the_default_serves_every_card_with_no_copy_to_spare(choose, toolkit, processor):
    known = TOOLKITS[toolkit]
    codes = choose("all", known, processor)
    assert set(map(number, codes)) <= set(known)
    assert unserved(codes, [*known, FUTURE]) == []
    assert "90a-real" in codes

    # These need not wait for the driver to compile. Turing's copy is there for its tensor cores.
    ready = set(known) - TEGRAS | (set(known) & JETSONS_WITH_CUDA_12 if processor == "aarch64" else set())
    assert unserved(machine_code(codes), ready) == []
    assert "75-real" in codes
    for code in set(machine_code(codes)) - {"75-real"}:
        assert unserved(set(machine_code(codes)) - {code}, ready) != []


@pytest.mark.parametrize(
    ("toolkit", "cards", "expected"),
    [
        ("12.9", "61", ["61-real"]),
        ("12.9", "86;90;86", ["86-real", "90a-real"]),
        ("12.0", "120", ["90-virtual"]),
        ("13.0", "103", ["103-real"]),
        ("13.0", "61;89", ["89-real"]),
    ],
)
def test_a_build_for_this_machine_takes_its_cards(choose, toolkit, cards, expected):
    assert choose("own", TOOLKITS[toolkit], cards) == expected


@pytest.mark.parametrize("toolkit", TOOLKITS)
def test_without_a_card_it_still_serves_all(choose, toolkit):
    codes = choose("own", TOOLKITS[toolkit], "")
    assert unserved(codes, [*TOOLKITS[toolkit], FUTURE]) == []
    assert len(codes) <= 3


@pytest.fixture(scope="module")
def configured():
    report = subprocess.run([BINARY, "doctor", "--json"], check=True, capture_output=True, text=True).stdout
    names = json.loads(report)["build"]["cuda_architectures"]
    if not names:
        pytest.skip("this build has no CUDA")
    if any(not name[0].isdigit() for name in names):
        pytest.skip(f"CMake chose the architectures: {names}")
    return {code for name in names for code in ([name] if "-" in name else [f"{name}-real", f"{name}-virtual"])}


def cuobjdump(*options):
    try:
        files = importlib.metadata.files("nvidia-cuda-cuobjdump")
    except importlib.metadata.PackageNotFoundError:
        optional.absent("the package nvidia-cuda-cuobjdump is not installed")
    program = next(file.locate() for file in files if file.name == "cuobjdump")
    return subprocess.run([program, *options, BINARY], check=True, capture_output=True, text=True).stdout


def test_every_file_of_kernels_has_the_code_that_was_chosen(configured):
    """So the binary of a default build serves what the default list does."""
    listed = re.findall(r"\.sm_(\w+)\.(cubin|ptx)$", cuobjdump("--list-elf", "--list-ptx"), re.MULTILINE)
    copies = Counter(f"{name}-{'real' if kind == 'cubin' else 'virtual'}" for name, kind in listed)
    files = len(list((ROOT / "src/backend/cuda/kernels").glob("*.cu")))
    assert {code for code, count in copies.items() if count == files} == configured


def test_every_kernel_fits_its_architecture(configured):
    """defaults_test.cc has the shared memory that is chosen at a launch."""
    if not machine_code(configured):
        pytest.skip("this build has only PTX")
    checked = set()
    for cubin in cuobjdump("--dump-elf", "--dump-resource-usage").split("Fatbin elf code:")[1:]:
        code = re.search(r"arch = sm_(\w+)", cubin)[1]
        threads = {}
        for section in re.split(r"^\.nv\.info\.", cubin, flags=re.MULTILINE)[1:]:
            if bound := re.search(r"EIATTR_MAX_THREADS\s+Format:\s+\w+\s+Value:\s+(\w+)", section):
                threads[section.split(maxsplit=1)[0]] = int(bound[1], 16)
        kernels = re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)", cubin)
        assert kernels
        assert set(threads) <= {kernel[0] for kernel in kernels}
        for name, *usage in kernels:
            registers, stack, shared = map(int, usage)
            block = threads.get(name, BLOCK_THREADS)
            # A warp gets registers in lots of 256, and they are set aside for four warps at a time.
            taken = -(-registers // 8) * 8 * -(-block // 128) * 128
            assert registers <= THREAD_REGISTERS, (code, name)
            assert block <= BLOCK_THREADS, (code, name)
            assert taken <= BLOCK_REGISTERS, (code, name)
            assert shared <= STATIC_SHARED_BYTES + (RESERVED_SHARED_BYTES if number(code) >= 90 else 0), (code, name)
            # Before 7.0 a kernel may copy its whole argument for each thread, which is slow.
            assert stack <= 256, (code, name)
        checked.add(f"{code}-real")
    assert checked >= set(machine_code(configured))
