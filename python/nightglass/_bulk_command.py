"""`python -m nightglass.bulk`"""

import argparse
import atexit
import dataclasses
import json
import os
import re
import secrets
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import bulk
from ._errors import ArgumentError, Error

_CLUSTER_FILE = "ray_bootstrap_config.yaml"


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(arguments))
    output, address, as_json = options.pop("output"), options.pop("address"), options.pop("json")
    results, sys.stdout = sys.stdout, sys.stderr  # Ray prints its messages there, at any time
    try:
        summary = _run(output, address, options)
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ArgumentError) else 1
    text = f"{output}: {summary.images} rows, {summary.failed} with an error"
    print(json.dumps({"output": output, **dataclasses.asdict(summary)}) if as_json else text, file=results)
    return 1 if summary.failed else 0


def _parser() -> argparse.ArgumentParser:
    """What is not given is left out, so that the defaults are those of `bulk.detect`."""
    parser = argparse.ArgumentParser(
        "python -m nightglass.bulk",
        description="Finds objects in many images on Ray, and writes a row of Parquet for each.",
        argument_default=argparse.SUPPRESS,
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="A .cfg file, a folder that holds one model, demo, or a known name")
    add("images", metavar="INPUT", nargs="+", help="Images, folders and list files")
    add("--output", metavar="DIR", required=True, help="A new or empty folder for the Parquet files")
    add("--address", default=os.environ.get("RAY_ADDRESS"), help="A running cluster [RAY_ADDRESS, or start one here]")
    add("--actors", metavar="N", type=int, help="Copies of the model [as many as Ray has room for]")
    add("--cpus", metavar="N", type=int, help="Cores, and so threads, of each actor [1]")
    add("--gpus", metavar="X", type=float, help="Each actor's share of a GPU, up to 1 [0]")
    add(
        "--batch-size",
        metavar="N",
        type=int,
        help="Images that an actor gets at a time [64 a core; more in a long job]",
    )
    add("--json", action="store_true", default=False, help="Print the counts as JSON")
    add = parser.add_argument_group("as for `nightglass detect`").add_argument
    add("--weights", metavar="FILE")
    add("--names", metavar="FILE")
    add("--size", metavar="WxH", type=_size)
    add("--device", metavar="NAME")
    add("--precision", metavar="NAME")
    add("--calibration", metavar="FILE")
    add("--memory-limit", metavar="SIZE")
    add("--threshold", metavar="X", type=float)
    add("--nms", metavar="X", type=float)
    add("--letterbox", action=argparse.BooleanOptionalAction)
    add("--resize", choices=["darknet", "opencv"])
    add("--tile", action="store_true")
    add("--classes", metavar="LIST", action="extend", type=lambda text: text.split(","))
    add("--agnostic-nms", action="store_true")
    add("--ignore-exif", action="store_true")
    return parser


def _size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)(?:[xX](\d+))?", text)):
        raise argparse.ArgumentTypeError(f'found "{text}"; expected a width and a height, as in 416x416')
    return int(match[1]), int(match[2] or match[1])


def _run(output: str, address: str | None, options: dict[str, Any]) -> bulk.Summary:
    bulk._empty_folder(output)  # before the wait for Ray
    if address and address != "local":
        _join_cluster(address)
    else:
        _start_private_cluster()
        _require_resources(options.get("actors", 1), {"CPU": options.get("cpus", 1), "GPU": options.get("gpus", 0)})
    return bulk.write(bulk.detect(**options), output)


def _join_cluster(address: str) -> None:
    import ray

    try:
        ray.init(address, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise Error(f"cannot join the Ray cluster at {address}: {error}") from error


def _start_private_cluster() -> None:
    """On loopback, with a token of its own and no dashboard, and asking nothing of the network."""
    os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    import ray

    home = Path.home()
    os.environ["HOME"] = str(_home_with_a_cluster_file(home))
    try:
        ray.init("local", include_dashboard=False, log_to_driver=False)
    finally:
        os.environ["HOME"] = str(home)


def _home_with_a_cluster_file(home: Path) -> Path:
    """A folder of links to all that is in `home`.

    Even without statistics, Ray asks the clouds' metadata services where it is, unless the home folder has that file.
    """
    stand_in = Path(tempfile.mkdtemp(prefix="nightglass-ray-"))
    atexit.register(shutil.rmtree, stand_in, ignore_errors=True)
    (stand_in / _CLUSTER_FILE).write_text("{}")
    for entry in home.glob("*"):
        if entry.name != _CLUSTER_FILE:
            (stand_in / entry.name).symlink_to(entry)
    return stand_in


def _require_resources(actors: int, each: dict[str, float]) -> None:
    """Ray would wait for more machines."""
    import ray

    for resource, amount in each.items():
        if actors * amount > (present := ray.cluster_resources().get(resource, 0)):
            raise ArgumentError(f"the actors need {actors * amount:g} of {resource}, and this machine has {present:g}")
