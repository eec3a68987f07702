"""Pins what programs may rely on. A line in surface/ is a promise: add lines, and never change or remove one.

After a deliberate addition, run this file as a script to write the lists anew.
"""

import enum
import inspect
import json
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PINNED = Path(__file__).parent / "surface"


def output(*command):
    return subprocess.check_output(command, text=True)


def cpp():
    """Each declaration of the public headers, with its scope. Fields and enumerators have their position."""
    for header in sorted((ROOT / "include/nightglass").glob("*.h")):
        text = re.sub(r"//.*|^#.*|NIGHTGLASS_API ", "", header.read_text(), flags=re.MULTILINE)
        yield from declarations(re.findall(r"[{};]|(?:public|private):|(?:(?!(?:public|private):)[^{};])+", text))


def declarations(tokens, scope="", public=True):
    """Consumes the tokens up to the end of the scope."""
    pending, fields = "", 0
    while tokens and (token := tokens.pop(0)) != "}":
        words = " ".join(pending.split())
        opened = re.match(r"(namespace|struct|class) ([\w:]+)", words)
        if token.endswith(("public:", "private:")):
            public = token == "public:"
        elif token == "{" and opened:
            if public and opened[1] != "namespace":
                yield f"{scope}: {words}"
            inner = list(declarations(tokens, f"{scope}::{opened[2]}".lstrip(":"), opened[1] != "class"))
            yield from inner if public else []
            pending = ""
        elif token == "{":
            inside = braced(tokens)
            if words.startswith("enum"):
                yield from (f"{scope}: {words} #{i} {name}" for i, name in enumerate(re.findall(r"\w+", inside)))
                pending = ""
            elif re.search(r"\)( const)?( noexcept)?$", words):  # a function's body
                tokens.insert(0, ";")
            else:
                pending += "{" + inside + "}"
        elif token == ";":
            if words and public and not words.startswith("friend"):
                is_field = not re.match(r"using |static |[^={]*(\(|operator)", re.sub(r"function<.*>", "", words))
                yield f"{scope}: #{fields} {words}" if is_field else f"{scope}: {words}"
                fields += is_field
            pending = ""
        else:
            pending += token


def braced(tokens):
    text = ""
    while (token := tokens.pop(0)) != "}":
        text += "{" + braced(tokens) + "}" if token == "{" else token
    return text


def python():
    import nightglass
    import nightglass.bulk

    for module in nightglass, nightglass.bulk:
        for name in [*module.__all__, *sorted({"MemoryError", "TimeoutError"} & vars(module).keys())]:
            yield from python_object(f"{module.__name__}.{name}", getattr(module, name))


def python_object(name, thing):
    yield name
    if inspect.isfunction(thing):
        for position, parameter in enumerate(inspect.signature(thing).parameters.values()):
            place = "" if parameter.kind == parameter.KEYWORD_ONLY else f"#{position} "
            yield f"{name}({place}{parameter.replace(annotation=parameter.empty)})"
    elif isinstance(thing, type) and not issubclass(thing, enum.Enum):
        if issubclass(thing, BaseException):
            yield from (f"{name} is a {base.__name__}" for base in thing.__mro__[1:-2])
        yield from (f"{name}[{position}] {field}" for position, field in enumerate(getattr(thing, "_fields", ())))
        ours = [base for base in thing.__mro__ if base.__module__.startswith("nightglass")]
        members = {member for base in ours for member in [*vars(base), *inspect.get_annotations(base)]}
        for member in sorted(members):
            if not member.startswith("_") or (member == "__init__" and thing.__name__ in CONSTRUCTED):
                yield from python_object(f"{name}.{member}", getattr(thing, member, None))


CONSTRUCTED = {"Trainer", "VideoWriter"}


def command():
    binary = ROOT / "build/bin/nightglass"
    for name in re.findall(r"^  (\w+) ", output(binary, "--help").partition("Subcommands:")[2], re.MULTILINE):
        text = output(binary, name, "--help")
        yield re.search(r"Usage: (.*)", text)[1]
        for flags in re.findall(r"^  (-\S+)", text, re.MULTILINE):
            yield from (f"nightglass {name} {flag}" for flag in flags.split(","))


def served_description():
    serve = [ROOT / "build/bin/nightglass", "serve", "demo", "--device", "cpu", "--port", "0"]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[0] for line in server.stderr if (found := re.search(r"http://[\d.:]+", line)))
            with urllib.request.urlopen(f"{address}/openapi.json") as answer:
                return json.load(answer)
        finally:
            server.terminate()


def http():
    description = served_description()
    for path, item in description["paths"].items():
        for method in sorted(item.keys() & {"get", "post"}):
            yield f"{method.upper()} {path}"
            for parameter in item[method].get("parameters", []):
                shared = description["components"].get("parameters", {}).get(parameter.get("$ref", "").split("/")[-1])
                yield f"{method.upper()} {path} {(shared or parameter)['name']}"


SURFACES = [cpp, python, command, http]


@pytest.mark.parametrize("surface", SURFACES)
def test_the_public_surface_is_the_pinned_one(surface):
    pinned, found = set((PINNED / f"{surface.__name__}.txt").read_text().splitlines()), set(surface())
    assert sorted(pinned - found) == [], "these were promised"
    assert sorted(found - pinned) == [], "these would become promises"


if __name__ == "__main__":
    sys.path.insert(0, str(ROOT / "build/python"))
    for each in SURFACES:
        (PINNED / f"{each.__name__}.txt").write_text("".join(f"{line}\n" for line in dict.fromkeys(each())))
