#!/usr/bin/env python3
"""Trains with `nightglass train DATASET MODEL` and no option but the seed, and with Darknet's recipe at the same cost.

bench/recipe.py [--binary FILE] [--device NAME] [--seeds N] [--only ours|darknet] DATASET MODEL

Darknet's recipe is the one of its README: the model's own cfg with other classes and filters, the layers before the
first head from its weights, and the rate cut to a tenth at 80% and 90% of the run. It gets the same batch, and as many
iterations as show it the same number of pixels. Both keep the best of their evaluations.
"""

import argparse
import csv
import json
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any


def nightglass(binary: Path, *arguments: object) -> Any:
    done = subprocess.run([binary, *map(str, arguments), "--json"], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


def value(section: str, key: str) -> str:
    return str(re.findall(rf"^{key}\s*=\s*(.*?)\s*$", section, re.MULTILINE)[0])


def with_keys(section: str, **keys: object) -> str:
    for key, new in keys.items():
        section = re.sub(rf"^{key}\s*=.*$", "", section, flags=re.MULTILINE) + f"\n{key}={new}\n"
    return section


def darknet_cfg(own: str, prepared: Any) -> str:
    classes = len(Path(prepared["names"]).read_text().splitlines())
    _, net, *layers = re.split(r"^(?=\[)", own, flags=re.MULTILINE)
    for i, layer in enumerate(layers):
        if layer.startswith(("[yolo]", "[region]")):
            anchors = int(value(layers[i - 1], "filters")) // (int(value(layer, "classes")) + 5)
            layers[i - 1] = with_keys(layers[i - 1], filters=anchors * (classes + 5))
            layers[i] = with_keys(layer, classes=classes)
    pixels = prepared["iterations"] * prepared["width"] * prepared["height"]
    iterations = pixels // (int(value(net, "width")) * int(value(net, "height")))
    schedule = {"max_batches": iterations, "burn_in": max(100, iterations // 10), "policy": "steps", "scales": ".1,.1"}
    steps = f"{iterations * 8 // 10},{iterations * 9 // 10}"
    return with_keys(net, batch=prepared["batch"], subdivisions=1, steps=steps, **schedule) + "".join(layers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, default=Path(__file__).resolve().parents[1] / "build/bin/nightglass")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", choices=["ours", "darknet"])
    parser.add_argument("dataset")
    parser.add_argument("model")
    given = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        folder, device = Path(temporary), ["--device", given.device]
        prepared = nightglass(given.binary, "prepare", given.dataset, given.model, "--out", folder / "files", *device)
        model = nightglass(given.binary, "info", given.model, "--device", "cpu")
        (folder / "model.cfg").write_text(darknet_cfg(Path(model["cfg"]).read_text(), prepared))
        recipes = {
            "ours": [given.dataset, given.model],
            "darknet": [prepared["data"], folder / "model.cfg", "--weights", model["weights"], "--clear", "--map"],
        }
        print("{iterations} iterations of {batch} images at {width}x{height}".format(**prepared))
        print("recipe   seed  seconds  iterations  best mAP@0.5  last mAP@0.5")
        for name in [given.only] if given.only else recipes:
            for seed in range(given.seeds):
                out, start = folder / f"{name}-{seed}", time.monotonic()
                result = nightglass(given.binary, "train", *recipes[name], "--out", out, "--seed", seed, *device)
                seconds = time.monotonic() - start
                last = list(csv.DictReader((out / "model_metrics.csv").read_text().splitlines()))[-1]["mAP"]
                scores = f"{result['best_score']:12.4f}  {float(last):12.4f}"
                print(f"{name:8} {seed:4} {seconds:8.1f} {result['iteration']:11}  {scores}", flush=True)


if __name__ == "__main__":
    main()
