"""Starts the built command as a server on a free port of this machine, and talks to it."""

import http.client
import json
import re
import shutil
import socket
import subprocess
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from email.message import Message

import pytest
from command import BINARY, ENVIRONMENT, MESSY, PICTURE, ROOT, refuse_constant

PNG = PICTURE.read_bytes()
DEMO_PICTURE = ROOT / "models/demo/demo.jpg"
DETECT = "/v1/detect/shapes"
PATIENCE = 60


def shapes_model(folder, names=None):
    """The small detector of tests/data/messy, in a folder that gives it its name."""
    folder.mkdir()
    for kind in "cfg", "weights", "names":
        shutil.copyfile(MESSY / kind / f"clean.{kind}", folder / f"model.{kind}")
    if names:
        (folder / "model.names").write_text("\n".join(names))
    return folder


def wait_for(condition):
    end = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < end, "it never came true"
        time.sleep(0.01)
    return result


@dataclass
class Answer:
    status: int
    headers: Message
    body: bytes

    @classmethod
    def of(cls, response):
        return cls(response.status, response.headers, response.read())

    @classmethod
    def read(cls, connection):
        with http.client.HTTPResponse(connection) as response:
            response.begin()
            return cls.of(response)

    @property
    def json(self):
        assert self.headers["Content-Type"] == "application/json"
        return json.loads(self.body, parse_constant=refuse_constant)

    @property
    def ok(self):
        assert self.status == 200, self.body
        return self.json

    def assert_refused(self, status, *words):
        assert self.status == status, self.body[:300]
        for word in words:
            assert word in self.json["error"]


@dataclass
class Server:
    process: subprocess.Popen
    url: str

    @property
    def address(self):
        return self.url.partition("//")[2]

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])

    def request(self, method, path, body=None, headers=None):
        with closing(http.client.HTTPConnection(self.address, timeout=PATIENCE)) as connection:
            connection.request(method, path, body, headers or {})
            return Answer.of(connection.getresponse())

    def get(self, path, headers=None):
        return self.request("GET", path, None, headers)

    def post(self, path, body, headers=None):
        return self.request("POST", path, body, headers)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def begin(self, path, body, sent=None, headers=""):
        """A connection that has sent the head and so many bytes of the body."""
        connection = self.connect()
        head = f"POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {len(body)}\r\n{headers}\r\n"
        connection.sendall(head.encode() + body[:sent])
        return connection

    def metric(self, name, **labels):
        """The sum of its samples that have these labels."""
        samples = re.findall(rf"^nightglass_{name}(\{{.*\}})? (\S+)$", self.get("/metrics").body.decode(), re.MULTILINE)
        return sum(float(value) for has, value in samples if all(f'{k}="{v}"' in has for k, v in labels.items()))


@contextmanager
def serving(*arguments, environment=None, command=(BINARY,)):
    """At the end, SIGTERM must end it with status 0, which a sanitizer's finding would spoil."""
    line = [*command, "serve", *map(str, arguments), "--port", "0", "--device", "cpu", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(line, env=ENVIRONMENT | (environment or {}), text=True, **pipes) as process:
        try:
            if not (first := process.stdout.readline()):
                pytest.fail(process.stderr.read())
            yield Server(process, json.loads(first)["url"])
            process.terminate()
            _, errors = process.communicate(timeout=PATIENCE)
            assert process.returncode == 0, errors
            assert "error: " not in errors
        finally:
            process.kill()


def form(*fields, boundary="frontier"):
    """The body and headers of a form. Each field is its Content-Disposition's parameters, and its content."""
    body = b"".join(
        f"--{boundary}\r\nContent-Disposition: form-data; {about}\r\n\r\n".encode() + content + b"\r\n"
        for about, content in fields
    )
    return body + f"--{boundary}--\r\n".encode(), {"Content-Type": f"multipart/form-data; boundary={boundary}"}
