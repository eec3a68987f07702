"""Scores nightglass's tracker beside the reference trackers, on the same recorded detections.

python bench/tracking.py FOLDER

The folder has one for each sequence, with MOTChallenge's seqinfo.ini, and its det.txt and gt.txt packed with xz.

Every tracker runs online, with its defaults and the sequence's frame rate, and sees no pixels. Prints one JSON
line: for each, HOTA, IDF1 and MOTA over all sequences, and the CPU microseconds of one frame's update.
"""

import configparser
import json
import lzma
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import supervision as sv
import trackers
from trackers.eval import evaluate_mot_sequences

import nightglass as ng

Update = Callable[[Any, Any], tuple[Any, Any]]


def peer(kind: Any, rate: float) -> Update:
    tracker = kind(frame_rate=rate)

    def update(boxes: Any, scores: Any) -> tuple[Any, Any]:
        corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
        found = tracker.update(sv.Detections(corners, confidence=scores, class_id=np.zeros(len(boxes), int)))
        return found.tracker_id, np.hstack([found.xyxy[:, :2], found.xyxy[:, 2:] - found.xyxy[:, :2]])

    return update


def ours(rate: float) -> Update:
    tracker = ng.Tracker(frame_rate=rate)

    def update(boxes: Any, scores: Any) -> tuple[Any, Any]:
        found = tracker.update(ng.Detections(boxes, scores, np.zeros(len(boxes), np.int32)))
        return found.track_ids, found.boxes

    return update


def unpacked(path: Path) -> list[str]:
    return lzma.decompress(path.read_bytes()).decode().splitlines()


def score(make: Callable[[float], Update], folder: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        truths, results, spent, frames = Path(scratch, "truths"), Path(scratch, "results"), 0.0, 0
        truths.mkdir()
        results.mkdir()
        for sequence in sorted(p for p in folder.iterdir() if p.is_dir()):
            info = configparser.ConfigParser()
            info.read(sequence / "seqinfo.ini")
            rows = np.loadtxt(unpacked(sequence / "det.txt.xz"), np.float32, delimiter=",")
            update, lines = make(info.getfloat("Sequence", "frameRate")), []
            for frame in range(1, info.getint("Sequence", "seqLength") + 1):
                seen = rows[rows[:, 0] == frame]
                start = time.process_time()
                ids, boxes = update(seen[:, 2:6].copy(), seen[:, 6].copy())
                spent, frames = spent + time.process_time() - start, frames + 1
                lines += [
                    f"{frame},{i},{','.join(map(str, box))},1,-1,-1,-1\n"
                    for i, box in zip(ids, boxes, strict=True)
                    if i >= 0
                ]
            (results / f"{sequence.name}.txt").write_text("".join(lines))
            truth = np.loadtxt(unpacked(sequence / "gt.txt.xz"), delimiter=",")
            if truth.shape[1] == 10:  # MOT15 has a position in the world where MOT17 has class and visibility
                truth = np.hstack([truth[:, :7], np.ones((len(truth), 2))])
            np.savetxt(truths / f"{sequence.name}.txt", truth, "%g", ",")
        total = evaluate_mot_sequences(truths, results, metrics=["HOTA", "Identity", "CLEAR"]).aggregate
    figures = {"HOTA": total.HOTA.HOTA, "IDF1": total.Identity.IDF1, "MOTA": total.CLEAR.MOTA}
    return {**{k: round(100 * v, 1) for k, v in figures.items()}, "us": round(1e6 * spent / frames)}


def main() -> None:
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    kinds = {
        "SORT": trackers.SORTTracker,
        "ByteTrack": trackers.ByteTrackTracker,
        "OC-SORT": trackers.OCSORTTracker,
        "C-BIoU": trackers.CBIoUTracker,
        "BoT-SORT": partial(trackers.BoTSORTTracker, enable_cmc=False),
    }
    results = {name: score(partial(peer, kind), Path(sys.argv[1])) for name, kind in kinds.items()}
    results["nightglass"] = score(ours, Path(sys.argv[1]))
    print(json.dumps(results))


if __name__ == "__main__":
    main()
