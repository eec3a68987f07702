"""More messy files, made from the clean ones as editors, shells, spreadsheets and labelling tools would."""

import io
import math
import os
import struct
from pathlib import Path

import PIL.Image


def model_files():
    cfg = Path("cfg/clean.cfg").read_text()
    pointer = Path("weights/lfs-pointer.weights").read_bytes()
    return {
        "cfg/utf-16.cfg": cfg.replace("\n", "\r\n").encode("utf-16"),
        "cfg/pasted.cfg": cfg.replace("-", "\u2011").replace(",", "\uff0c").replace("leaky", "\u201cleaky\u201d"),
        "cfg/lfs-pointer.cfg": pointer,
        "weights/keras.weights": b"\x89HDF\r\n\x1a\n" + bytes(100),
        "weights/infinite.weights": Path("weights/clean.weights").read_bytes()[:-4] + struct.pack("<f", math.inf),
        "names/spreadsheet.names": '"red square";;\r\n"blue disc";;\r\n;;\r\n',
        "names/data.yaml": "train: ../train/images\nnc: 2\nnames: ['red square', 'blue disc']\n",
        "images/png-by-another-name.JPG": Path("images/clean.png").read_bytes(),
        "images/lfs-pointer.jpg": pointer,
    }


def data_files():
    clean = Path("data/clean.data").read_text()
    return {
        "data/utf-16.data": clean.encode("utf-16"),
        "data/escaped-space.data": "classes=2\ntrain=My\\ Drive/list.txt\nvalid=My\\ Drive/list.txt\n"
        "backup=My\\ Drive/backup\n",
        "data/nowhere.data": "classes=2\nvalid=gone.txt\n",
        "data/ansi.data": "valid=perdu-é.txt".encode("cp1252"),
        "data/cvat.data": "classes = 2\nvalid = data/My Drive/list.txt\n",
        "data/too-few.data": clean.replace("clean.names", "too-few.names"),
        "data/many-faults.data": "classes=2\nnames=names/too-few.names\ntrain=lists/many-faults.txt\nbackup=out\n",
    }


def lists():
    clean = Path("lists/clean.txt").read_text()

    def rewritten(change):
        return "".join(f"{change(line)}\n" for line in clean.split())

    return {
        "lists/cr-only.txt": clean.replace("\n", "\r"),
        "lists/utf-16.txt": rewritten(lambda line: ".\\" + line.replace("/", "\\") + "\r").encode("utf-16"),
        "lists/other-case.txt": clean.upper(),
        "lists/quoted.txt": rewritten(lambda line: f'\u202a"{line}" '),
        "lists/spreadsheet.txt": rewritten(lambda line: f"{line},,") + ",,\n",
        "lists/uris.txt": rewritten(lambda line: Path(line).resolve().as_uri().replace(".png", "%2Epng")),
        "lists/ansi.txt": "labels/café.png".encode("cp1252"),
        "lists/bytes.txt": "labels/写真.png".encode("shift-jis"),
        "lists/colab.txt": rewritten(lambda line: f"/content/drive/{line}"),
        "lists/one-broken.txt": clean + "images/cut-short.jpg",
        "lists/with-empty.txt": clean + "labels/empty.png",
        "lists/with-absent.txt": clean + "labels/absent.png",
        "lists/many-faults.txt": "labels/pixels.png\nlabels/six-columns.png\ngone.png\n",
    }


def tagged_as_turned(picture):
    exif, file = PIL.Image.Exif(), io.BytesIO()
    exif[0x112] = 6
    picture.save(file, "PNG", exif=exif)
    return file.getvalue()


def labelled_pictures():
    picture, labels = Path("labels/clean.png").read_bytes(), Path("labels/clean.txt").read_bytes()
    upright = PIL.Image.open(io.BytesIO(picture))
    from_a_zip = os.fsdecode("labels/写真".encode("shift-jis"))
    stems = ["labels/café", from_a_zip, "layouts/images/both/a"]
    return {
        **{f"{stem}.png": picture for stem in [*stems, "labels/appended", "labels/notepad"]},
        **{f"{stem}.txt": labels for stem in [*stems, "labels/appended.png", "labels/notepad.txt"]},
        "labels/turned.png": tagged_as_turned(upright.transpose(PIL.Image.Transpose.ROTATE_90)),
        "labels/wrongly-tagged.png": tagged_as_turned(upright),
        **dict.fromkeys(["labels/turned.txt", "labels/wrongly-tagged.txt"], labels),
        "labels/overhanging.png": picture,
        "labels/overhanging.txt": "0 0.875 0.5 0.5 0.25",
        "labels/clipped.png": picture,
        "labels/clipped.txt": "0 0.8125 0.5 0.375 0.25",
        "layouts/labels/both/a.txt": "0 0.9 0.1 0.1 0.1",
        "images/cut-short.txt": "these are left out with their image",
    }


def add_variants():
    """To a copy of tests/data/messy, which is the working folder."""
    for name, content in (model_files() | data_files() | lists() | labelled_pictures()).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
