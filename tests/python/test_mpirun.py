"""Trainer and train under mpirun."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from launchers import FAMILIES, mpirun

import nightglass as ng

DATA = Path(__file__).resolve().parents[1] / "data"


def run_twice(family, script, folder):
    """Returns what each rank left in its `told`."""
    Path(folder, "job.py").write_text(
        "import json, sys\nfrom pathlib import Path\nimport numpy as np\nimport nightglass as ng\n"
        f"told, data, folder = {{}}, Path({str(DATA)!r}), Path({str(folder)!r})\n{textwrap.dedent(script)}\n"
        "(folder / f'{ng.launched_rank()}.json').write_text(json.dumps(told))\n"
    )
    rank = [sys.executable, Path(folder, "job.py")]
    environment = os.environ | {"PYTHONPATH": str(Path(ng.__file__).parents[1])}
    done = subprocess.run(
        mpirun(family, rank, rank), cwd=DATA / "messy", env=environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(Path(folder, f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_script_steps_trains_and_outlives_errors(family, tmp_path):
    script = """
        case = data / "train/09-subdivisions-bn"
        images, boxes = np.load(case / "input.npy"), json.loads((case / "truth.json").read_text())["boxes"]
        trainer = ng.Trainer(case / "net.cfg", weights=case / "start.weights", device="cpu")
        try:
            trainer.step(images[: 6 - ng.launched_rank()], boxes)
        except ng.ArgumentError as error:
            told["refusal"] = str(error)
        told["losses"] = [trainer.step(images, boxes) for _ in range(3)]
        told["ranks"] = trainer.info.ranks, trainer.info.exchange
        trainer.save(folder / f"{ng.launched_rank()}.weights")

        heard = []
        files = "data/clean.data", "cfg/clean.cfg"
        result = ng.train(*files, device="cpu", out=folder, iterations=2, evaluate=True, progress=heard.append)
        told["result"], told["heard"] = repr(result).partition("problems=")[0], len(heard)
        told["warned"] = bool(result.problems)

        if ng.launched_rank() == 0:
            try:
                trainer.step(images, boxes)
            except ng.RankError as error:
                told["alone"] = str(error)
    """
    first, second = run_twice(family, script, tmp_path)
    expected = json.loads((DATA / "train/09-subdivisions-bn/expected.json").read_text())["exact_loss"]
    assert first["losses"] == second["losses"] == pytest.approx(expected, rel=2e-5)
    assert (tmp_path / "0.weights").read_bytes() == (tmp_path / "1.weights").read_bytes()
    assert first["ranks"] == [2, "MPI"]
    assert first["refusal"].startswith("rank 1 on ")
    assert first["refusal"].endswith(second["refusal"])
    assert first["result"] == second["result"]
    assert (first["heard"], second["heard"]) == (2, 0)
    assert (first["warned"], second["warned"]) == (True, False)
    assert "rank 1 has exited" in first["alone"]
