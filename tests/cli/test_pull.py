"""Models by name, against a server of our own. The published addresses are never tried."""

import hashlib
import itertools
import shutil
import ssl
import subprocess
import threading
from functools import partial

import optional
import pytest
from command import BINARY, CLEAN, ENVIRONMENT, MESSY, PICTURE, assert_found, nightglass
from servers import LOGIN, SHAPES, FileServer, catalogue_line, publish_shapes, send

WEIGHTS = "shapes.weights"
RETRAINED = SHAPES[WEIGHTS][:20] + bytes(4) + SHAPES[WEIGHTS][24:]  # of the same size, with one other bias
PAGE = b"<!DOCTYPE html>\n<html>Log in to use this network</html>"


@pytest.fixture(scope="module", autouse=True)
def can_download():
    for feature in nightglass("doctor", "--json").only["features"]:
        if feature["name"] == "downloads" and not feature["usable"]:
            optional.absent(feature["problem"])


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    with FileServer(dict(SHAPES)) as server:
        for name, value in publish_shapes(server, tmp_path).items():
            monkeypatch.setitem(ENVIRONMENT, name, value)
        yield server


@pytest.fixture
def cached(tmp_path):
    """What the model's folder in the cache holds."""
    folder = tmp_path / "cache/models/shapes"
    return lambda: {path.name: path.read_bytes() for path in folder.glob("shapes*")}


def cut(most, **more):
    return partial(send, most=most, **more)


def answer(status, **headers):
    return lambda request, _: request.start(status, **headers)


def instead(body, **more):
    return lambda request, _: send(request, body, **more)


def test_a_name_is_downloaded_once_and_then_needs_no_server(server, cached):
    first = nightglass("detect", "shapes", PICTURE, "--json", "--device", "cpu")
    assert_found(first.only, CLEAN)
    assert "Downloading shapes.weights" in first.err
    assert cached() == SHAPES
    assert [path for _, _, path in server.requests] == [f"/mirror/{file}" for file in SHAPES]
    assert nightglass("detect", "shapes", PICTURE, "--json", "--device", "cpu").out == first.out
    assert nightglass("pull", "shapes", "--json").only["pulled"]
    assert len(server.requests) == len(SHAPES)


def test_only_what_is_needed_is_downloaded(server):
    assert nightglass("info", "shapes", "--json").only["classes"] == 2
    nightglass("detect", "shapes", PICTURE, "--weights", MESSY / "weights/clean.weights", "--device", "cpu")
    assert server.ranges(WEIGHTS) == []


def test_training_takes_names_for_its_cfg_and_weights(tmp_path, cached):
    arguments = "data/clean.data", "shapes", "--weights", "shapes", "--clear"
    assert nightglass("check", *arguments, "--json", cwd=MESSY).only["ok"]
    nightglass("train", *arguments, "--iterations", 1, "--out", tmp_path, "--device", "cpu", cwd=MESSY)
    assert (tmp_path / "shapes_final.weights").exists()
    assert cached() == SHAPES


def test_a_file_or_a_path_never_starts_a_download(server, tmp_path):
    for missing in "shapes.cfg", "./shapes", "yolov4-tiny.cfg", "no-such-model":
        assert missing in nightglass("info", missing, status=1, cwd=tmp_path).err
    (tmp_path / "shapes.cfg").write_bytes(SHAPES["shapes.cfg"])
    assert nightglass("info", "shapes", "--json", cwd=tmp_path).only["cfg"] == "shapes.cfg"
    assert server.requests == []


def test_published_names_go_to_the_mirror_alone(server):
    models = {model["name"]: model for model in nightglass("pull", "--list", "--json").only["models"]}
    assert models["yolov4-tiny"]["bytes"] == 24_251_276 + 3231 + 625
    assert models["yolov4-tiny.conv.29"]["cfg"] is None
    error = nightglass("pull", "yolov4-tiny", status=1).err
    assert f"{server.address}/mirror/yolov4-tiny.cfg: the server answered with status 404" in error
    assert "https://" not in error
    assert "the nearest is yolov4-tiny" in nightglass("pull", "yolov4tiny", status=1).err
    assert "as --weights" in nightglass("info", "yolov4-tiny.conv.29", status=1).err
    nightglass("pull", status=2)


@pytest.mark.parametrize(
    ("faults", "ranges"),
    [
        ([cut(10_000), cut(5000)], [None, "bytes=10000-", "bytes=15000-"]),
        ([cut(10_000, length=False)], [None, "bytes=10000-"]),
        ([cut(10_000), partial(send, ranges=False)], [None, "bytes=10000-"]),
        ([answer(503)], [None, None]),
        (
            [answer(302, Location=f"/there/{WEIGHTS}"), cut(9), answer(307, Location=WEIGHTS)],
            [None] * 2 + ["bytes=9-"] * 2,
        ),
        ([instead(bytes(41416), most=10_000)], [None, "bytes=10000-", None]),
    ],
    ids=["cut", "cut-quietly", "no-ranges", "busy", "redirected", "replaced-meanwhile"],
)
def test_a_troubled_download_ends_whole(server, cached, faults, ranges):
    server.faults[WEIGHTS] = iter(faults)
    nightglass("pull", "shapes")
    assert cached() == SHAPES
    assert server.ranges(WEIGHTS) == ranges


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (instead(bytes(41416)), "its sha256 checksum is"),
        (instead(bytes(100)), "it has 100 bytes; expected 41416"),
        (instead(bytes(100_000)), "more than the 41416 bytes"),
        (instead(b""), "it is empty"),
        (instead(PAGE), "sent a web page"),
        (instead(b"version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
        (answer(403), "status 403"),
        (answer(304), "status 304"),
        (answer(302, Location=WEIGHTS), "redirects"),
        (answer(302, Location=(MESSY / "weights/clean.weights").as_uri()), 'rotocol "file"'),
    ],
    ids=["checksum", "short", "long", "empty", "page", "pointer", "forbidden", "nowhere", "loop", "to-a-file"],
)
def test_a_wrong_download_is_an_error_and_leaves_nothing(server, cached, fault, message):
    server.faults[WEIGHTS] = itertools.repeat(fault)
    done = nightglass("pull", "shapes", "--json", "--mirror", f"http://{LOGIN}@{server.host}/?token=hunter2", status=1)
    assert message in done.only["error"]
    assert "hunter2" not in done.out + done.err
    assert set(cached()) == {"shapes.cfg", "shapes.names"}


def test_the_next_run_goes_on_from_what_came(server, cached):
    server.faults[WEIGHTS] = iter([cut(10_000), instead(PAGE, ranges=False)])
    assert "The 10000 bytes that came are kept" in nightglass("pull", "shapes", status=1).err
    assert WEIGHTS not in cached()
    assert "from byte 10000 on" in nightglass("pull", "shapes").err
    assert cached() == SHAPES


def test_pull_mends_a_damaged_file(cached, tmp_path):
    nightglass("pull", "shapes")
    (tmp_path / "cache/models/shapes" / WEIGHTS).write_bytes(bytes(41416))
    nightglass("pull", "shapes")
    assert cached() == SHAPES


def test_no_file_in_the_cache_is_lost(cached, tmp_path):
    folder = tmp_path / "cache/models/shapes"
    for edit in b"# mine", b"# mine again":
        nightglass("pull", "shapes")
        (folder / "shapes.cfg").write_bytes(SHAPES["shapes.cfg"] + edit)
    nightglass("pull", "shapes")
    assert cached() == SHAPES
    assert sorted(path.read_bytes().rpartition(b"#")[2] for path in folder.glob("replaced/*")) == [
        b" mine",
        b" mine again",
    ]


def list_weights(server, tmp_path, body, checked=True, path=WEIGHTS):
    """Publishes other weights under the model's name."""
    server.files[path.rpartition("/")[2]] = body
    checksum = f"md5:{hashlib.md5(body).hexdigest()}" if checked else "-"
    others = "".join(catalogue_line(file, server.address) for file in ["shapes.cfg", "shapes.names"])
    (tmp_path / "models.txt").write_text(f"{others}shapes {len(body)} {checksum} {server.address}/{path}\n")


@pytest.mark.parametrize(
    ("checked", "path", "has_receipts"),
    [(True, WEIGHTS, True), (True, WEIGHTS, False), (False, f"v2/{WEIGHTS}", True), (True, "v2.weights", True)],
)
def test_a_changed_list_gives_the_new_weights(server, tmp_path, checked, path, has_receipts):
    detect = partial(nightglass, "detect", "shapes", PICTURE, "--json", "--device", "cpu")
    list_weights(server, tmp_path, RETRAINED, checked)
    before = detect().only
    if not has_receipts:
        shutil.rmtree(tmp_path / "cache/models/shapes/.receipts")
    list_weights(server, tmp_path, SHAPES[WEIGHTS], checked, path)
    assert not nightglass("pull", "--list", "--json").only["models"][0]["pulled"]
    after = detect().only
    assert_found(after, CLEAN)
    assert after != before


def test_files_that_were_put_in_the_cache_need_no_server(server, tmp_path):
    (tmp_path / "cache/models/shapes").mkdir(parents=True)
    for name, body in SHAPES.items():
        (tmp_path / "cache/models/shapes" / name).write_bytes(body)
    assert_found(nightglass("detect", "shapes", PICTURE, "--json", "--device", "cpu").only, CLEAN)
    assert server.requests == []


def tagged(tag, fault):
    """Adds an ETag to an answer."""

    def with_tag(request, body):
        request.start = partial(request.start, ETag=tag)
        fault(request, body)

    return with_tag


@pytest.mark.parametrize(
    ("faults", "ranges"),
    [
        ([instead(RETRAINED, most=10_000)], [None, None]),
        ([tagged("1", instead(RETRAINED, most=10_000)), tagged("2", send)], [None, "bytes=10000-", None]),
        ([tagged("2", cut(10_000)), answer(503), tagged("2", send)], [None, "bytes=10000-", "bytes=10000-"]),
    ],
    ids=["no-version", "another-version", "the-same-version"],
)
def test_without_a_checksum_only_pieces_of_one_version_are_joined(server, cached, tmp_path, faults, ranges):
    list_weights(server, tmp_path, SHAPES[WEIGHTS], checked=False)
    (tmp_path / "cache/models/shapes").mkdir(parents=True)
    (tmp_path / "cache/models/shapes/shapes.weights.part").write_bytes(RETRAINED[:5000])
    server.faults[WEIGHTS] = iter(faults)
    nightglass("pull", "shapes")
    assert cached() == SHAPES
    assert server.ranges(WEIGHTS) == ranges


def test_a_password_does_not_follow_a_redirect_to_another_host(server, cached):
    logins = []

    def note(fault):
        return lambda request, body: (logins.append(request.headers["Authorization"]), fault(request, body))

    elsewhere = f"http://localhost:{server.server_port}/{WEIGHTS}"
    server.faults[WEIGHTS] = iter([note(answer(302, Location=elsewhere)), note(send)])
    nightglass("pull", "shapes", "--mirror", f"http://{LOGIN}@{server.host}")
    assert cached() == SHAPES
    assert [login is not None for login in logins] == [True, False]


def test_tls_is_verified_and_no_redirect_leaves_it(server, tmp_path, monkeypatch):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    subject = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *subject, "-out", cert, "-keyout", key], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    secure = FileServer(SHAPES)
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    secure.faults[WEIGHTS] = iter([answer(302, Location=f"{server.address}/{WEIGHTS}")])
    with secure:
        pull = partial(nightglass, "pull", "shapes", "--mirror", f"https://{LOGIN}@{secure.host}")
        assert "certificate" in pull(status=1).err
        assert secure.requests == []
        monkeypatch.setitem(ENVIRONMENT, "CURL_CA_BUNDLE", str(cert))
        assert 'rotocol "http"' in pull(status=1).err
        assert server.requests == []
        pull()


@pytest.mark.parametrize("first_is_killed", [False, True])
def test_two_processes_share_one_download(server, cached, first_is_killed):
    asked, may_go_on = threading.Event(), threading.Event()

    def hesitate(request, body):
        send(request, body, most=10_000)
        asked.set()
        may_go_on.wait(60)
        request.wfile.write(body[10_000:])

    server.faults[WEIGHTS] = iter([hesitate])
    start = partial(subprocess.Popen, [BINARY, "pull", "shapes"], env=ENVIRONMENT, stderr=subprocess.PIPE, text=True)
    with start() as first:
        assert asked.wait(60)
        with start() as second:
            assert WEIGHTS in second.stderr.readline()
            assert WEIGHTS not in cached()
            if first_is_killed:
                first.kill()
                first.wait()
            may_go_on.set()
            assert second.wait(60) == 0
        assert first.wait(60) == (-9 if first_is_killed else 0)
    assert cached() == SHAPES
    assert len(server.ranges(WEIGHTS)) == 1 + first_is_killed


def test_a_proxy_is_used(server, cached, monkeypatch):
    with FileServer(SHAPES) as proxy:
        monkeypatch.setitem(ENVIRONMENT, "http_proxy", proxy.address)
        nightglass("pull", "shapes")
    assert proxy.requests[0][2] == f"{server.address}/mirror/shapes.cfg"
    assert server.requests == []
    assert cached() == SHAPES


def test_without_a_mirror_each_address_is_tried(server, cached, tmp_path, monkeypatch):
    (tmp_path / "models.txt").write_text(
        catalogue_line("shapes.cfg", server.address, algorithm="md5")
        + catalogue_line("shapes.names", server.address, algorithm="sha1")
        + catalogue_line(WEIGHTS, f"{server.address}/first", f"{server.address}/second", sized=False)
    )
    monkeypatch.delitem(ENVIRONMENT, "NIGHTGLASS_MIRROR")
    server.faults[WEIGHTS] = iter([instead(bytes(100))])
    nightglass("pull", "shapes")
    assert cached() == SHAPES
    assert server.requests[-1][2] == f"/second/{WEIGHTS}"


def test_a_folder_can_be_the_mirror(cached, tmp_path):
    folder = tmp_path / "my modèles"
    folder.mkdir()
    for name, body in SHAPES.items():
        (folder / name).write_bytes(body)
    nightglass("pull", "shapes", "--mirror", f"file://{folder}")
    assert cached() == SHAPES


def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "cache").write_text("")
    assert "NIGHTGLASS_CACHE" in nightglass("pull", "shapes", status=1).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("own 12 file:///a.cfg", "has 3 of the 4 fields"),
        ("own many - file:///a.cfg", '"many"; expected a number'),
        ("own 12 sha256:12 file:///a.cfg", "the checksum is"),
        ("../own 12 - file:///a.cfg", "no plain name"),
        ("own 12 - a.cfg", "lacks its start"),
    ],
)
def test_faults_in_a_list_of_models_have_their_line(tmp_path, line, message):
    (tmp_path / "models.txt").write_text(f"# mine\r\n{line}\r\n")
    error = nightglass("pull", "--list", status=1).err
    assert "models.txt:2: " in error
    assert message in error
