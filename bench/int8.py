"""Measures what int8 costs a detector in accuracy, in nightglass and in ONNX Runtime, and how long calibration takes.

With --pictures it calibrates on those and scores the whole list. Without, it scores each half of the list
with a calibration from the other half. AP50 is COCO's, from the .txt labels. Prints a row of Markdown.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import PIL.Image
from networks import Floats

import nightglass as ng

THRESHOLD = 0.005
MOST_BOXES = 100
Rows = tuple[Floats, Floats, Sequence[int]]
"""Boxes as left, top, width and height in fractions of the picture, their scores and their classes."""


def resized(path: Path, height: int, width: int) -> Floats:
    """As Darknet stretches a picture, with the corners aligned."""
    pixels = np.asarray(PIL.Image.open(path).convert("RGB"), np.float32) / 255
    for axis, size in enumerate((height, width)):
        places = np.linspace(0, pixels.shape[axis] - 1, size)
        first = np.minimum(places.astype(int), pixels.shape[axis] - 2)
        share = np.expand_dims((places - first).astype(np.float32), [other for other in range(3) if other != axis])
        pixels = pixels.take(first, axis) * (1 - share) + pixels.take(first + 1, axis) * share
    return pixels.astype(np.float32)


def with_nightglass(model: ng.Model) -> Callable[[Floats], Rows]:
    def detect(pixels: Floats) -> Rows:
        found = model.detect(pixels, THRESHOLD)
        boxes = np.divide(found.boxes, pixels.shape[1::-1] * 2, dtype=np.float32)
        return boxes[:MOST_BOXES], found.scores[:MOST_BOXES], found.class_ids[:MOST_BOXES].tolist()

    return detect


def with_onnx_runtime(path: Path, threads: int) -> Callable[[Floats], Rows]:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])

    def detect(pixels: Floats) -> Rows:
        boxes, scores, class_ids, (count,) = session.run(None, {"images": pixels.transpose(2, 0, 1)[None]})
        return boxes[0, :count], scores[0, :count], class_ids[0, :count].tolist()

    return detect


def ap50(results: dict[Path, Rows]) -> float:
    truths: dict[int, int] = defaultdict(int)
    verdicts = defaultdict(list)
    for path, (boxes, scores, class_ids) in results.items():
        labels = np.array(path.with_suffix(".txt").read_text().split(), float).reshape(-1, 5)
        classes, sizes = labels[:, 0].astype(int), labels[:, 3:]
        corners = labels[:, 1:3] - sizes / 2
        for class_id in classes.tolist():
            truths[class_id] += 1
        for box, score, class_id in zip(boxes, scores, class_ids, strict=True):
            shared = (np.minimum(corners + sizes, box[:2] + box[2:]) - np.maximum(corners, box[:2])).clip(0).prod(1)
            overlaps = (classes == class_id) * shared / (sizes.prod(1) + box[2:].prod() - shared)
            if is_right := overlaps.max(initial=0) >= 0.5:
                classes[overlaps.argmax()] = -1
            verdicts[class_id].append((-score, is_right))
    averages = []
    for class_id, count in truths.items():
        right = np.cumsum([is_right for _, is_right in sorted(verdicts[class_id])])
        precision = np.maximum.accumulate((right / np.arange(1, len(right) + 1))[::-1])[::-1]
        averages.append(np.append(precision, 0)[np.searchsorted(right / count, np.linspace(0, 1, 101))].mean())
    return float(np.mean(averages))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("list", type=Path, help="The pictures to score, with their labels beside them")
    parser.add_argument("--weights")
    parser.add_argument("--pictures", nargs="+", type=Path)
    parser.add_argument("--tolerance", type=float)
    parser.add_argument("--device", default="cpu", help="Of the int8 model")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    scored = [options.list.parent / line for line in options.list.read_text().splitlines()]
    halves = scored[::2], scored[1::2]
    tolerance = {} if options.tolerance is None else {"tolerance": options.tolerance}
    exact = ng.load(options.model, options.weights, device="cpu", threads=options.threads)

    results: dict[str, dict[Path, Rows]] = defaultdict(dict)
    for pictures, part in [(options.pictures, scored)] if options.pictures else [halves, halves[::-1]]:
        with tempfile.TemporaryDirectory() as folder:
            start, start_cpu = time.perf_counter(), time.process_time()
            file = ng.quantize(
                options.model, pictures, f"{folder}/int8", options.weights, threads=options.threads, **tolerance
            )
            seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - start_cpu
            exported = ng.export_onnx(
                options.model,
                f"{folder}/int8.onnx",
                "nms",
                weights=options.weights,
                letterbox=False,
                threshold=THRESHOLD,
                max_detections=MOST_BOXES,
                calibration=file,
            )
            engines = {
                "fp32": with_nightglass(exact),
                "int8": with_nightglass(
                    ng.load(
                        options.model, options.weights, device=options.device, threads=options.threads, calibration=file
                    )
                ),
                "ONNX Runtime": with_onnx_runtime(exported.path, options.threads),
            }
        for path in part:
            pixels = resized(path, exact.info.input.height, exact.info.input.width)
            for name, detect in engines.items():
                results[name][path] = detect(pixels)

    print(f"| Model | {' | '.join(results)} | In int8 | Error | Pictures | Seconds | CPU seconds |")
    figures = " | ".join(f"{ap50(rows):.4f}" for rows in results.values())
    print(
        f"| {exact.info.name} | {figures} | {file.int8_share:.0%} | {file.error:.1%} | {file.images} | {seconds:.1f} "
        f"| {cpu_seconds:.1f} |"
    )


if __name__ == "__main__":
    main()
