"""Scores tiled detection beside SAHI, with the same model, on large pictures pasted together from labelled photos.

python bench/tiling.py MODEL COCO_FOLDER [SCALE [SEED]]

The folder has instances.json and images/.

The photos are scaled (0.5 by default) and laid on 3840x2160 sheets with random gaps. SAHI has its defaults, with
slices of the network's size and nightglass as its detector. `photos_alone` knows where each photo lies, which no
tiler can. Prints one JSON line: COCO's AP and AP50, and the CPU seconds, of each way.
"""

import contextlib
import io
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sahi.models.base import DetectionModel
from sahi.predict import get_sliced_prediction
from sahi.prediction import ObjectPrediction

import nightglass as ng

WIDTH, HEIGHT, THRESHOLD = 3840, 2160, 0.1


def paste(folder: Path, scale: float, seed: int) -> tuple[list[Any], list[Any], Any]:
    """The sheets, where the photos lie on each, and their annotations."""
    source, random = json.loads((folder / "instances.json").read_text()), np.random.default_rng(seed)
    classes = {category["id"]: i for i, category in enumerate(source["categories"])}
    sheets: list[Any] = []
    places: list[Any] = []
    truths: list[Any] = []
    x, y, row = WIDTH, HEIGHT, 0
    for index in random.permutation(len(source["images"])):
        entry = source["images"][index]
        w, h = round(entry["width"] * scale), round(entry["height"] * scale)
        if x + w > WIDTH:
            x, y, row = int(random.integers(60)), y + row + int(random.integers(60)), 0
        if y + 640 * scale > HEIGHT:
            sheets.append(np.full((HEIGHT, WIDTH, 3), 128, np.uint8))
            places.append([])
            y = 0
        sheets[-1][y : y + h, x : x + w] = (
            Image.open(folder / "images" / entry["file_name"]).convert("RGB").resize((w, h))
        )
        places[-1].append((x, y, w, h))
        for a in (a for a in source["annotations"] if a["image_id"] == entry["id"]):
            box = np.add(np.multiply(a["bbox"], scale), [x, y, 0, 0]).tolist()
            truths.append(
                {
                    "id": len(truths) + 1,
                    "image_id": len(sheets) - 1,
                    "category_id": classes[a["category_id"]],
                    "bbox": box,
                    "area": box[2] * box[3],
                    "iscrowd": a["iscrowd"],
                }
            )
        x, row = x + w + int(random.integers(60)), max(row, h)
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": i} for i in range(len(sheets))],
        "annotations": truths,
        "categories": [{"id": i} for i in classes.values()],
    }
    coco.createIndex()
    return sheets, places, coco


def rows(found: ng.Detections, x: int = 0, y: int = 0) -> list[tuple[int, float, list[float]]]:
    return [(int(d.class_id), float(d.score), [d.box[0] + x, d.box[1] + y, d.box[2], d.box[3]]) for d in found]


class Adapter(DetectionModel):  # type: ignore[misc]
    def set_model(self, model: ng.Model, **_: object) -> None:
        self.model = model

    def perform_inference(self, image: Any) -> None:
        self.size, self._original_predictions = image.shape[1::-1], rows(self.model.detect(image, threshold=THRESHOLD))

    def _create_object_prediction_list_from_original_predictions(
        self, shift_amount_list: Any = None, full_shape_list: Any = None
    ) -> None:
        shift, shape = (np.reshape(v, (-1, 2))[0].tolist() for v in (shift_amount_list, full_shape_list))
        self._object_prediction_list_per_image = [
            [
                ObjectPrediction(
                    np.clip([x, y, x + w, y + h], 0, self.size * 2).tolist(),
                    c,
                    str(c),
                    score=s,
                    shift_amount=shift,
                    full_shape=shape,
                )
                for c, s, (x, y, w, h) in self._original_predictions
            ]
        ]


def main() -> None:
    if len(sys.argv) < 3:
        raise SystemExit(__doc__)
    model = ng.load(sys.argv[1], device="cpu", precision="fp32", threads=1)
    scale, seed = float((sys.argv[3:] or ["0.5"])[0]), int((sys.argv[4:] or ["0"])[0])
    adapter, (_, height, width) = Adapter(model=model, confidence_threshold=THRESHOLD, device="cpu"), model.info.input

    def sahi(sheet: Any, _: object) -> list[Any]:
        result = get_sliced_prediction(sheet, adapter, slice_height=height, slice_width=width, verbose=0)
        return [(p.category.id, p.score.value, p.bbox.to_xywh()) for p in result.object_prediction_list]

    ways: dict[str, Callable[[Any, Any], list[Any]]] = {
        "whole": lambda sheet, _: rows(model.detect(sheet, threshold=THRESHOLD)),
        "sahi": sahi,
        "photos_alone": lambda sheet, photos: [
            r
            for x, y, w, h in photos
            for r in rows(model.detect(sheet[y : y + h, x : x + w], threshold=THRESHOLD), x, y)
        ],
        "nightglass": lambda sheet, _: rows(model.detect(sheet, threshold=THRESHOLD, tile=True)),
    }
    results = {}
    with contextlib.redirect_stdout(io.StringIO()):
        sheets, places, coco = paste(Path(sys.argv[2]), scale, seed)
        for name, way in ways.items():
            start = time.process_time()
            found = [
                {"image_id": i, "category_id": c, "score": s, "bbox": list(map(float, box))}
                for i, sheet in enumerate(sheets)
                for c, s, box in way(sheet, places[i])
            ]
            results[name] = {"AP": 0, "AP50": 0, "s": round(time.process_time() - start, 2)}
            if found:
                scores = COCOeval(coco, coco.loadRes(found), "bbox")
                scores.params.maxDets = [1, 100, 1000]
                scores.evaluate()
                scores.accumulate()
                precision = scores.eval["precision"][:, :, :, 0, -1]
                results[name] |= {
                    k: round(float(p[p >= 0].mean()), 4) for k, p in (("AP", precision), ("AP50", precision[0]))
                }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
