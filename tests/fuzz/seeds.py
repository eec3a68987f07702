"""Fills the folder in the first argument with a corpus for each fuzzer to start from, and with a dictionary."""

import io
import json
import re
import struct
import sys
from pathlib import Path

import numpy as np
import PIL.Image

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data"


def models():
    for cfg in sorted(DATA.glob("**/*.cfg")):
        parts = [cfg, cfg.with_name("classes.tree"), cfg.with_suffix(".weights")]
        text, tree, weights = (path.read_bytes() if path.exists() else b"" for path in parts)
        yield b"\f".join([text, tree, weights[:40]])


def texts():
    for path in sorted((DATA / "messy").glob("**/*")):
        if path.suffix in (".txt", ".data", ".names"):
            yield path.read_bytes()
    yield "classes=2\r\ntrain=C:\\für\\a.txt\r\n".encode("utf-16")
    yield b'file:///a%20b.png\n~/My\\ Drive/a.png;;\n"name"\nclass,x_center,cy,w,height\n[0, 0.5, 0.5, 0.1, 0.1]\n'
    box = {"id": 1, "image_id": "a", "category_id": 9, "bbox": [1, 2, 3, 4], "area": 12, "iscrowd": False}
    image = {"id": "a", "file_name": "set/0.png", "width": 128, "height": 96}
    yield json.dumps({"images": [image], "annotations": [box], "categories": [{"id": 9}]}).encode()


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def binaries():
    exif = PIL.Image.Exif()
    exif[0x112] = 6
    yield exif.tobytes()
    picture = PIL.Image.open(DATA / "messy/images/clean.png").resize((7, 5))
    for kind, modes in {
        "BMP": "1 L P RGB RGBA",
        "PPM": "L I RGB",
        "TIFF": "1 L P I;16 F RGB RGBA CMYK",
        "PNG": "P RGB",
        "JPEG": "RGB CMYK",
        "WEBP": "RGB",
    }.items():
        for mode in modes.split():
            image = picture.convert("L" if mode == "I;16" else "RGB").convert(mode)
            yield saved(lambda file: image.save(file, kind, exif=exif))  # noqa: B023
    yield b"P3 # text\n2 1 9\n1 2 3 4 5 6\n"
    for bits, compression, data in [
        (8, 1, b"\2\1\0\0\0\3\1\0\1\0\0\2\1\0\0\1"),
        (4, 2, b"\3\1\0\1"),
        (16, 3, bytes(16)),
    ]:
        header = struct.pack("<IiiHHI20x", 40, 3, 2, 1, bits, compression) + struct.pack("<3I", 0xF800, 0x7E0, 0x1F)
        yield b"BM" + struct.pack("<8xI", 14 + len(header)) + header + data
    for values in [np.ones((2, 3), "<f4"), np.ones((2, 1, 2), ">f2", order="F"), np.ones((), "<f8")]:
        yield saved(lambda file: np.save(file, values))  # noqa: B023
    arrays = struct.pack("<Q4sQfQi4f", 4, b"abcd", 1, 0.5, 1, 1, 1, 1, 1, 1)
    job = struct.pack("<iQ5sQ5sQ1sQ2Q", 100, 5, b"a.cfg", 5, b"[net]", 1, b"a", 1, 2, 3)
    for version, more in (2, b""), (3, job):
        state = b"nightglass state" + struct.pack("<IQ6i", version, 7, 9, 4, 2, 1, 32, 32) + arrays + more
        checksum = 0xCBF29CE484222325
        for byte in state:
            checksum = (checksum ^ byte) * 0x100000001B3 % 2**64
        yield state + struct.pack("<Q", checksum)


def requests():
    part = b'--x\r\nContent-Disposition: form-data; name="%s"%s\r\n\r\n%s\r\n'
    parts = part % (b"image", b'; filename="a\\"b.png"', b"P1 1 1 0") + part % (b"nms", b"", b"0.5")
    yield b'multipart/form-data; boundary="x"\n' + parts + b"--x--\r\n"
    asked = {"id": "a", "parameters": {"nms": 0.5}, "outputs": [{"name": "s", "parameters": {"classification": 2}}]}
    for datatype, values, binary in [
        ("FP32", [[0.5], [1]], bytes(8)),
        ("UINT8", [0, 255], b"ab"),
        ("BYTES", ["YQ==", "YWJj"], b"\1\0\0\0a\2\0\0\0bc"),
    ]:
        tensor = {"name": "input", "datatype": datatype, "shape": [2]}
        yield json.dumps(asked | {"inputs": [tensor | {"data": values}]}).encode()
        sized = tensor | {"parameters": {"binary_data_size": len(binary)}}
        yield json.dumps({"inputs": [sized]}).encode() + b"\f" + binary


def cfg_words():
    source = (ROOT / "src/formats/vocabulary.cc").read_text()
    yield from (f"\\x0a[{name}]\\x0a" for name in re.findall(r'Words\{"(\w+)"', source))
    yield from (f"\\x0a{key}=" for key in sorted(set(re.findall(r'[" ](\w+)=', source))))
    yield from ["-1", "16384", "1048576", "1000000000", "-1000000000", "1e38"]


folder = Path(sys.argv[1])
for name, seeds in {"model": models, "text": texts, "binary": binaries, "request": requests}.items():
    (folder / name).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (folder / name / f"seed-{number}").write_bytes(seed)
(folder / "model.dict").write_text("".join(f'"{word}"\n' for word in cfg_words()))
