"""Times combined NMS on a synthetic three-head detector's output, and checks that the results agree.

python bench/nms.py          one CPU thread, beside TensorFlow on one thread
python bench/nms.py --gpu    PyTorch tensors on the GPU, checked against the reference device
"""

import argparse
import importlib
import os
import statistics
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import nightglass

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]

ANCHORS = {
    8: [(12, 16), (19, 36), (40, 28)],
    16: [(36, 75), (76, 55), (72, 146)],
    32: [(142, 110), (192, 243), (459, 401)],
}
SIZE = 608
BATCH = 8
CLASSES = 80
OBJECTS = 12
LIMITS = (100, 100, 0.45)  # for each class, in total, and the IoU
THRESHOLDS = (0.001, 0.25)


def priors() -> Doubles:
    """Centre y, centre x, height and width of every anchor, as fractions of the image."""
    rows = [
        ((y + 0.5) * stride, (x + 0.5) * stride, h, w)
        for stride, shapes in ANCHORS.items()
        for w, h in shapes
        for y in range(SIZE // stride)
        for x in range(SIZE // stride)
    ]
    return np.array(rows, np.float64) / SIZE


def image(rng: np.random.Generator, prior: Doubles) -> tuple[Doubles, Doubles]:
    """Anchors that fit an object are drawn to it and score high; the rest is faint noise."""
    box = prior * np.exp(rng.normal(0, [0.01, 0.01, 0.2, 0.2], prior.shape))
    objectness = rng.normal(-11, 2.3, len(prior))
    label = rng.normal(-5.5, 1.7, (len(prior), CLASSES))
    for _ in range(OBJECTS):
        centre = rng.uniform(0.1, 0.9, 2)
        extent = np.exp(rng.uniform(-3, -0.7) + rng.normal(0, 0.25, 2))
        offset = ((prior[:, :2] - centre) / (0.25 * extent + 0.01)) ** 2
        misfit = offset.sum(1) + (np.log(prior[:, 2:] / extent) ** 2).sum(1) * 1.5
        near = np.flatnonzero(misfit < 5)
        spread = (0.03 + 0.04 * misfit[near, None]) * np.tile(extent, 2)
        box[near] = np.r_[centre, extent] + rng.normal(size=(len(near), 4)) * spread
        objectness[near] = rng.normal(3 - 2.2 * misfit[near], 1)
        label[near, rng.integers(CLASSES)] = rng.normal(3, 1, len(near))
    scores = 1 / (1 + np.exp(-objectness[:, None])) / (1 + np.exp(-label))
    half = np.abs(box[:, 2:]) / 2
    return np.hstack([box[:, :2] - half, box[:, :2] + half])[:, None], scores


def scene() -> tuple[Floats, Floats]:
    rng, prior = np.random.default_rng(SIZE), priors()
    boxes, scores = zip(*(image(rng, prior) for _ in range(BATCH)), strict=True)
    return np.stack(boxes).astype(np.float32), np.stack(scores).astype(np.float32)


def median_ms(calls: list[Callable[[], object]], runs: int, clock: Callable[[], float]) -> list[float]:
    """The calls take turns, so that they meet the same load on the machine. The first turn only warms them."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(runs + 1):
        for call, taken in zip(calls, times, strict=True):
            start = clock()
            call()
            taken.append(1000 * (clock() - start))
    return [statistics.median(taken[1:]) for taken in times]


def require_equal(ours: Iterable[Any], theirs: Iterable[Any], peer: str) -> None:
    for name, a, b in zip(("boxes", "scores", "classes", "valid counts"), ours, theirs, strict=True):
        if not np.array_equal(a, b):
            raise SystemExit(f"The {name} differ from those of {peer}")


def on_cpu(boxes: Floats, scores: Floats, runs: int) -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # nightglass takes as many threads as it has cores
    tf = importlib.import_module("tensorflow")
    tf.config.set_visible_devices([], "GPU")
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    constants = tf.constant(boxes), tf.constant(scores)
    for threshold in THRESHOLDS:
        ours = partial(nightglass.combined_non_max_suppression, boxes, scores, *LIMITS, threshold)
        theirs = partial(tf.image.combined_non_max_suppression, *constants, *LIMITS, threshold)
        require_equal(ours(), theirs(), "TensorFlow")
        our_ms, their_ms = median_ms([ours, theirs], runs, time.process_time)
        print(
            f"threshold {threshold}: {our_ms:.2f} ms of CPU time; TensorFlow {tf.__version__} {their_ms:.2f} ms, "
            f"{their_ms / our_ms:.1f} times as long"
        )


def on_gpu(boxes: Floats, scores: Floats, runs: int) -> None:
    torch = importlib.import_module("torch")
    gpu_boxes, gpu_scores = torch.from_numpy(boxes).cuda(), torch.from_numpy(scores).cuda()

    def call_and_wait(threshold: float) -> Iterable[Any]:
        result = nightglass.combined_non_max_suppression(gpu_boxes, gpu_scores, *LIMITS, threshold)
        torch.cuda.synchronize()
        return result

    # With TensorFlow's default threshold, every score is a candidate.
    for threshold in (*THRESHOLDS, -np.inf):
        expected = nightglass.combined_non_max_suppression(boxes, scores, *LIMITS, threshold, device="reference")
        require_equal((part.cpu() for part in call_and_wait(threshold)), expected, "the reference device")
        (ms,) = median_ms([partial(call_and_wait, threshold)], runs, time.perf_counter)
        print(f"threshold {threshold}: {ms:.3f} ms on {torch.cuda.get_device_name()}, from the call to its end")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gpu", action="store_true", help="time the GPU and not the CPU")
    parser.add_argument("--runs", type=int, default=50, help="calls to take the median of")
    arguments = parser.parse_args()
    boxes, scores = scene()
    print(f"{BATCH} images x {scores.shape[1]} boxes x {CLASSES} classes")
    (on_gpu if arguments.gpu else on_cpu)(boxes, scores, arguments.runs)


if __name__ == "__main__":
    main()
