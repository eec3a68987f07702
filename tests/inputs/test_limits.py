"""Input past each limit of docs/limits.md is refused by name, with a gigabyte of address space."""

import io
import os
import resource
import struct
import zlib
from pathlib import Path

import PIL.Image
import pytest
from clips import needs_ffmpeg
from ways import CFG, WEIGHTS, run

MIB, GIB = 2**20, 2**30
NET = b"[net]\nwidth=8\nheight=8\nchannels=4\n"
FILE = "large.txt"  # every reader goes by the content

MODEL = [CFG, "--weights", WEIGHTS, "--device", "cpu"]
INFO = ["info", FILE, "--device", "cpu"]
LIST = ["detect", *MODEL, FILE]
IMAGE = ["detect", *MODEL, "large.jpg"]
ARRAY = ["run", *MODEL, "--input", FILE, "--output", "out"]
LABELS = ["check", "large.data", CFG]


def png(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + struct.pack(">II", zlib.crc32(header), GIB // 2) + b"IDAT"


def jpeg(side=8, scans=0):
    file = io.BytesIO()
    PIL.Image.new("L", (8, 8)).save(file, "JPEG", progressive=True)
    data = file.getvalue().replace(b"\x08\0\x08\0\x08\x01", b"\x08" + struct.pack(">HH", side, side) + b"\x01")
    first = data.index(b"\xff\xda")
    scan = data[first : data.index(b"\xff\xc4", first)].replace(b"\0\0\0\x01", b"\0\0\0\0", 1)
    return data[:first] + scan * scans + data[first:]


def tiff(side):
    tags = [(256, side), (257, side), (258, 8), (262, 1), (273, 8), (279, side * side)]
    return b"II*\0\x08\0\0\0\x06\0" + b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags) + bytes(4)


def npy(values):
    header = f"{{'descr': '<f2', 'fortran_order': False, 'shape': ({values},), }}".ljust(118).encode()
    return b"\x93NUMPY\1\0\x76\0" + header


# The command, the file's start, its size if zeros follow, and the limit.
CASES = {
    "text file": (INFO, NET, 256 * MIB + 1, 256 * MIB),
    "lines": (LIST, b"\n" * (2**23 + 1), 0, 2**23),
    "line": (LIST, b"a" * (MIB + 1), 0, MIB),
    "lines of UTF-16": (LIST, ("\r\n" * (2**23 + 1)).encode("utf-16"), 0, 2**23),
    "line of UTF-16": (LIST, ("\u0a0d" * (MIB // 2 + 1)).encode("utf-16"), 0, MIB),  # its bytes are CR and LF
    "annotations": (["eval", "data/clean.data", *MODEL, "--annotations", FILE], b"{", GIB + 1, GIB),
    "image file": (IMAGE, jpeg(), GIB + 1, GIB),
    "pixels of a JPEG": (IMAGE, jpeg(side=16385), GIB, 2**28),
    "pixels past what libjpeg takes": (IMAGE, jpeg(side=65535), 0, 2**28),
    "pixels of a PNG": (IMAGE, png(16385), GIB, 2**28),
    "pixels of a TIFF": (IMAGE, tiff(50000), 3 * GIB, 2**28),
    "pixels of a BMP": (IMAGE, b"BM" + struct.pack("<8xIIiiHH24x", 54, 40, 16385, 16385, 1, 24), GIB, 2**28),
    "pixels of a PPM": (IMAGE, b"P6 16385 16385 255\n", GIB, 2**28),
    "scans": (IMAGE, jpeg(scans=501), 0, 500),
    "boxes": (LABELS, b"0 0.5 0.5 0.1 0.1\n" * 100_001, 0, 100_000),
    "names": (["info", CFG, "--names", FILE], b"a\n" * (2**20 + 1), 0, 2**20),
    "classes": (INFO, NET + b"[yolo]\nclasses=1048577", 0, 2**20),
    "layers": (INFO, NET + b"[max]\n" * 20_001, 0, 20_000),
    "sources": (INFO, NET + b"[max]\n[route]\nlayers=0" + b",0" * 256, 0, 256),
    "anchors": (INFO, NET + b"[yolo]\nnum=16385", 0, 2**14),
    "window": (INFO, NET + b"[conv]\nsize=16385", 0, 2**14),
    "tensor": (INFO, NET + b"[upsample]\nstride=1025", 0, 2**30),
    "weights": (INFO, NET + b"[conv]\nfilters=16385\nsize=129\npad=1", 0, 2**30),
    "array": (ARRAY, npy(2**31 + 1), 128 + 2 * (2**31 + 1), 2**31),
    "array's header": (ARRAY, b"\x93NUMPY\2\0\xff\xff\xff\x7f", 3 * GIB, MIB),
}


def refusal(*arguments):
    def cap():
        if "NIGHTGLASS_BIN" not in os.environ:  # a sanitizer reserves terabytes
            resource.setrlimit(resource.RLIMIT_AS, (GIB, GIB))

    ok, _, err = run("nightglass", *arguments, "--threads", 2, preexec_fn=cap)
    assert not ok
    return err


def write(name, start, size):
    Path(name).write_bytes(start)
    os.truncate(name, size or len(start))


@pytest.mark.parametrize("case", CASES)
def test_past_the_limit(case):
    command, start, size, limit = CASES[case]
    Path("large.data").write_text("classes=2\ntrain=large.list\n")
    Path("large.list").write_text("large.png\n")
    Path("large.png").write_bytes(Path("images/clean.png").read_bytes())
    name = command[-1] if command is IMAGE else FILE
    write(name, start, size)
    lines = refusal(*command).splitlines()
    Path(name).unlink()
    assert any(name in line and f" {limit}" in line for line in lines), lines


@pytest.mark.parametrize(("objects", "size", "limit"), [(0, 32 * MIB + 1, 32 * MIB), (100_001, 0, 100_000)])
def test_a_voc_file_past_the_limit(objects, size, limit):
    Path("voc.data").write_text("classes=2\ntrain=voc.list\n")
    Path("voc.list").write_text("voc.png\n")
    Path("voc.png").write_bytes(Path("images/clean.png").read_bytes())
    write("voc.xml", b"<annotation>" + b"<object/>" * objects + b"</annotation>", size)
    lines = refusal("check", "voc.data", CFG).splitlines()
    assert any("voc.xml" in line and f" {limit}" in line for line in lines), lines


def test_a_file_without_an_end():
    assert f"/dev/zero: gives more than {256 * MIB} bytes" in refusal("info", "/dev/zero")


@needs_ffmpeg
def test_a_video_of_too_many_pixels():
    write("large.y4m", b"YUV4MPEG2 W16385 H16385 F25:1 Cmono\nFRAME\n", GIB)
    said = refusal("detect", *MODEL, "large.y4m")
    assert "large.y4m" in said
    assert f" {2**28}" in said


def test_a_file_of_another_kind_is_not_read():
    Path("out").mkdir(exist_ok=True)
    for name, command in {
        "large.weights": ["detect", CFG, "images/clean.png", "--weights", "large.weights"],
        "out/clean_last.state": ["train", "data/clean.data", CFG, "--resume"],
    }.items():
        write(name, b"?", 8 * GIB)
        assert name in refusal(*command, "--device", "cpu")
        Path(name).unlink()
