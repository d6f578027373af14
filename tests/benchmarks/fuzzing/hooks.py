"""Loaded by schemathesis. It aims calls at things that exist, and keeps the portal from calling beyond loopback."""

import json
import os
import random

import schemathesis

KNOWN = json.loads(os.environ["SALTERN_FUZZING_KNOWN"])
NOWHERE = "https://127.0.0.1:9"

chance = random.Random(1)


@schemathesis.hook
def before_call(context, case, kwargs):
    collection = case.path.split("/")[3]
    for name, value in (case.path_parameters or {}).items():
        if (known := KNOWN["values"].get(f"{collection}.{name}")) and chance.random() < 0.7:
            case.path_parameters[name] = value = chance.choice(known)
        # The caller must not lock itself out.
        if case.method.upper() == "POST" and str(value).lstrip("0") in KNOWN["own"]:
            case.path_parameters[name] = 999_999
    if isinstance(case.body, dict):
        if isinstance(case.body.get("urls"), list):
            case.body["urls"] = [NOWHERE for _ in case.body["urls"]]
        if isinstance(case.body.get("address"), str):
            case.body["address"] = NOWHERE
