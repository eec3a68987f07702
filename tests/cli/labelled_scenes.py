"""Made-up datasets for the small detector, and a plain count of its mistakes that shares no code with `eval`."""

import random
from collections import Counter
from fractions import Fraction
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw
from command import MESSY, model, nightglass

SHAPES = model()
WIDTH, HEIGHT = 128, 96
# What the detector finds in the clean picture: class, and left, top, width, height.
SQUARE, DISC = (0, (11, 50, 30, 30)), (1, (82, 38, 34, 34))


def save(path, picture, labels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, **options)
    fractions = [(n, (x + w / 2) / WIDTH, (y + h / 2) / HEIGHT, w / WIDTH, h / HEIGHT) for n, (x, y, w, h) in labels]
    path.with_suffix(".txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in fractions))
    return path


def clean_picture():
    with PIL.Image.open(MESSY / "labels/clean.png") as picture:
        return picture.convert("RGB")


def data_file(folder, pictures, classes=2):
    (folder / "valid.txt").write_bytes(b"".join(bytes(path) + b"\n" for path in pictures))
    (folder / "set.data").write_text(f"classes={classes}\nvalid=valid.txt\n")
    return folder / "set.data"


def relabelled(folder, **label_lists):
    """A dataset of copies of the clean picture, each under its own name and with its own labels."""
    pictures = [save(folder / f"{name}.png", clean_picture(), labels) for name, labels in label_lists.items()]
    return data_file(folder, pictures)


def scenes(folder, count, classes=2):
    """Faint and oddly coloured shapes, of which some have a wrong, shifted or double label, or none."""
    rng = random.Random(count)
    pictures = []
    for index in range(count):
        picture, labels = PIL.Image.new("RGB", (WIDTH, HEIGHT), clean_picture().getpixel((0, 0))), []
        pen = PIL.ImageDraw.Draw(picture, "RGBA")
        for _ in range(rng.randrange(5)):
            kind, side = rng.randrange(2), rng.randrange(20, 40)
            x, y = rng.randrange(WIDTH - side), rng.randrange(HEIGHT - side)
            strong, weak = rng.randrange(150, 255), rng.randrange(140)
            colour = (weak, 40, strong) if kind else (strong, 40, weak)
            (pen.ellipse if kind else pen.rectangle)([x, y, x + side, y + side], (*colour, rng.randrange(110, 256)))
            labelled = kind if classes == 2 and rng.random() > 0.2 else rng.randrange(classes)
            labels += [(labelled, (x + rng.choice([0, 0, 0, 5, 12]), y, side, side))] * rng.choice(
                [0, 1, 1, 1, 1, 1, 2]
            )
        pictures.append(save(folder / f"{index}.png", picture, labels))
    return data_file(folder, pictures, classes)


def guessing_model(folder, classes, bias=0.0):
    """The arguments for a detector with seeded weights, whose objectness has this bias."""
    head = f"[yolo]\nmask=0\nanchors=9,11\nnum=1\nclasses={classes}\n"
    layers = f"[maxpool]\nsize=8\nstride=8\n[convolutional]\nfilters={classes + 5}\nsize=1\nactivation=linear\n{head}"
    (folder / "guess.cfg").write_text(f"[net]\nwidth=32\nheight=32\nchannels=3\n{layers}")
    rng = np.random.default_rng(classes)
    weights = rng.normal(0, 2, (classes + 5, 3))
    weights[:5] = 0
    biases = np.r_[0, 0, 0, 0, bias, np.full(classes, -np.log(classes))]
    header = np.array([0, 2, 0, 0, 0], np.int32).tobytes()
    (folder / "guess.weights").write_bytes(header + np.r_[biases, weights.ravel()].astype(np.float32).tobytes())
    return [folder / "guess.cfg", "--device", "cpu"]


def overlap(a, b):
    width = min(a[0] + a[2], b[0] + b[2]) - max(a[0], b[0])
    height = min(a[1] + a[3], b[1] + b[3]) - max(a[1], b[1])
    shared = max(width, 0) * max(height, 0)
    return shared / (a[2] * a[3] + b[2] * b[3] - shared)


class Recount:
    """Works from what `detect` prints and from the label files."""

    def __init__(self, listed, arguments, iou=0.5):
        self.iou = iou
        self.pictures = {}
        for line in nightglass("detect", *arguments, listed, "--threshold", 0.005, "--json").lines:
            rows = [
                map(float, row.split()) for row in Path(line["source"]).with_suffix(".txt").read_text().splitlines()
            ]
            across, down = line["width"], line["height"]
            labels = [
                (int(n), [(x - w / 2) * across, (y - h / 2) * down, w * across, h * down]) for n, x, y, w, h in rows
            ]
            self.pictures[Path(line["source"]).name] = labels, sorted(line["detections"], key=lambda one: -one["score"])

    def nearest(self, found, labels, allowed):
        near = [i for i in allowed if overlap(found["box"], labels[i][1]) > self.iou]
        return max(near, key=lambda i: overlap(found["box"], labels[i][1]), default=None)

    def owners(self, labels, detections):
        """For each label that is found, the best detection of its class that overlaps no such label more."""
        owners = {}
        for found in detections:
            own = [i for i, (class_id, _) in enumerate(labels) if class_id == found["class_id"]]
            if (label := self.nearest(found, labels, own)) is not None:
                owners.setdefault(label, found)
        return owners

    def pairs(self, name, threshold):
        """The labelled and the predicted class of each box, with -1 for the background."""
        labels, detections = self.pictures[name]
        detections = [found for found in detections if found["score"] > threshold]
        owners = self.owners(labels, detections)
        pairs = []
        for found in [found for found in detections if found not in owners.values()]:
            free = [i for i, (class_id, _) in enumerate(labels) if i not in owners and class_id != found["class_id"]]
            if (label := self.nearest(found, labels, free)) is None:
                pairs.append((-1, found["class_id"]))
            else:
                owners[label] = found
        return pairs + [(label[0], owners[i]["class_id"] if i in owners else -1) for i, label in enumerate(labels)]

    def matrix(self, classes, threshold):
        matrix = np.zeros((classes + 1, classes + 1), int)
        for name in self.pictures:
            for pair in self.pairs(name, threshold):
                matrix[pair] += 1
        return matrix.tolist()

    def sweep(self, class_id=None):
        """The detections' scores, a mask of the right ones, and the number of labels."""
        scores, right, truths = [], [], 0
        for labels, detections in self.pictures.values():
            owners = list(self.owners(labels, detections).values())
            truths += sum(class_id in (None, label[0]) for label in labels)
            chosen = [found for found in detections if class_id in (None, found["class_id"])]
            scores += [found["score"] for found in chosen]
            right += [found in owners for found in chosen]
        return np.array(scores, np.float32), np.array(right, bool), truths

    def assert_agrees(self, figures, threshold=0.25):
        classes = len(figures["classes"])
        assert figures["confusion"] == self.matrix(classes, threshold)
        cells = [[a, b, n] for a, row in enumerate(figures["confusion"]) for b, n in enumerate(row) if n]
        assert figures["confusion_cells"] == cells

        for class_id, claimed in [(None, figures), *enumerate(figures["classes"])]:
            scores, right, truths = self.sweep(class_id)
            if not right.any():
                assert claimed["best_threshold"] is None
                continue

            def f1(kept, right=right, truths=truths):
                return Fraction(2 * int(right[kept].sum()), int(kept.sum()) + truths)

            best = max((scores >= score for score in np.unique(scores)[::-1]), key=f1)
            assert (best == (scores > np.float32(claimed["best_threshold"]))).all()
            expected = [float(f1(best)), right[best].mean(), right[best].sum() / truths]
            assert np.allclose([claimed["best_f1"], claimed["best_precision"], claimed["best_recall"]], expected)
            for point in claimed.get("threshold_curve", []):
                assert np.isclose(point["f1"], float(f1(scores > np.float32(point["threshold"]))))

        def verdict(a, b):
            return "right" if a == b else "false_positives" if a < 0 else "missed" if b < 0 else "confused"

        counts = {name: Counter(verdict(*pair) for pair in self.pairs(name, threshold)) for name in self.pictures}
        mistakes = {name: count.total() - count["right"] for name, count in counts.items()}
        worst = sorted(filter(mistakes.get, mistakes), key=lambda name: -mistakes[name])[:48]
        assert [Path(image["source"]).name for image in figures["worst_images"]] == worst
        for name, image in zip(worst, figures["worst_images"], strict=True):
            assert (
                Counter({key: image[key] for key in ("right", "missed", "false_positives", "confused")}) == counts[name]
            )
