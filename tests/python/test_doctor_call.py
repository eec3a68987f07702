"""ng.doctor, in a process of its own, since it loads every optional library."""

import json

from samples import start_python

AS_JSON = "import dataclasses, json, nightglass as ng; print(json.dumps(dataclasses.asdict(ng.doctor())))"


def test_doctor_gives_what_the_command_prints():
    call = json.loads(start_python("-c", AS_JSON).stdout)
    command = json.loads(start_python("-m", "nightglass", "doctor", "--json").stdout)
    for key in ["version", "build", "host", "video_decoders"]:
        assert call[key] == command[key]
    assert [(one["device"]["id"], one["chosen"], one["reason"]) for one in call["devices"]] == [
        (one["id"], one["chosen"], one["reason"]) for one in command["devices"]
    ]
    libraries = [one for one in command["features"] if one["name"] != "serving"]
    assert [one | {"usable": not one["problem"]} for one in call["features"]] == libraries
