import optional
import pytest
from command import nightglass
from serve_command import serving, shapes_model


@pytest.fixture(scope="session", autouse=True)
def can_serve():
    for feature in nightglass("doctor", "--json").only["features"]:
        if feature["name"] == "serving" and not feature["usable"]:
            optional.absent(feature["problem"])


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return shapes_model(tmp_path_factory.mktemp("models") / "shapes")


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """A classifier that needs no weights: it names the strongest channel."""
    folder = tmp_path_factory.mktemp("classifier")
    (folder / "colours.names").write_text("red\ngreen\nblue\n")
    (folder / "colours.cfg").write_text("[net]\nwidth=8\nheight=8\nchannels=3\n[avgpool]\n[softmax]\n")
    return folder / "colours.cfg"


@pytest.fixture(scope="session")
def server(shapes, colours):
    with serving(shapes, colours, "--max-body", "2M", "--max-pixels", "1000000") as running:
        yield running
