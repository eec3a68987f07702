import shutil
from pathlib import Path

import pytest
from variants import add_variants


@pytest.fixture(scope="module", autouse=True)
def messy(tmp_path_factory):
    """Works in a copy of the examples, and checks at the end that none of them was changed."""
    examples = Path(__file__).resolve().parents[1] / "data/messy"
    copy = shutil.copytree(examples, tmp_path_factory.mktemp("inputs") / "messy", copy_function=shutil.copyfile)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(copy)
        patch.setenv("NIGHTGLASS_DEVICE", "cpu")
        for cfg in copy.glob("cfg/*.cfg"):
            if cfg.stem != "diverges":
                cfg.write_bytes(cfg.read_bytes().replace(b"max_batches=200", b"max_batches=2"))
        add_variants()
        before = {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()}
        yield
        assert [path for path, content in before.items() if path.read_bytes() != content] == []
