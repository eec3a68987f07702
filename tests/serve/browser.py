"""Drives Chromium over its DevTools pipe."""

import base64
import itertools
import json
import shutil
import subprocess
from contextlib import contextmanager

import optional
import pytest
from serve_command import wait_for

# It talks on descriptors 3 and 4. The sandbox cannot start as root, nor in most containers. No name resolves.
START = (
    'exec "$0" --headless --no-sandbox --disable-gpu --disable-dev-shm-usage --disable-background-networking '
    '--host-resolver-rules="MAP * ~NOTFOUND, EXCLUDE 127.0.0.1" --window-size=1280,800 --remote-debugging-pipe '
    '--user-data-dir="$1" 3<&0 4>&1 </dev/null >/dev/null 2>&1'
)
EDGES = "(({left, top, right, bottom}) => [left, top, right, bottom])(it.getBoundingClientRect())"


class Browser:
    def __init__(self, process):
        self.process = process
        self.numbers = itertools.count(1)
        self.unread = b""
        self.events = []
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in "Network", "Runtime", "Log":
            self.call(f"{domain}.enable")

    def call(self, method, **parameters):
        number = next(self.numbers)
        message = {"id": number, "method": method, "params": parameters} | self.session
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        while (message := self.receive()).get("id") != number:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def receive(self):
        while b"\0" not in self.unread:
            more = self.process.stdout.read(1 << 16)
            assert more, "the browser has ended"
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def value(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def each(self, selector, expression="it.textContent"):
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map(it => {expression})")

    def wait_for_text(self, selector, text):
        wait_for(lambda: any(text in content for content in self.each(selector)))

    def open(self, url):
        self.events.clear()
        self.call("Page.navigate", url=url)

    def drop(self, path):
        data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
        for step in "dragEnter", "dragOver", "drop":
            self.call("Input.dispatchDragEvent", type=step, x=400, y=400, data=data)

    def press(self, selector, key, code):
        self.each(selector, "it.focus()")
        for step in "rawKeyDown", "keyUp":
            self.call("Input.dispatchKeyEvent", type=step, key=key, windowsVirtualKeyCode=code)

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))


@contextmanager
def chromium(profile):
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium") or optional.absent("needs Chromium")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(["sh", "-c", START, program, profile], **pipes) as process:
        yield Browser(process)  # it ends when its pipe closes


@pytest.fixture(scope="module")
def shared_browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as browser:
        yield browser
