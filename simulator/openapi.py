"""The route list and request fields, laid out as FastAPI publishes them for vLLM."""

import json
from collections.abc import Mapping, Sequence
from importlib.resources import files

import msgspec

from simulator.bodies import Body, Json
from simulator.faults import Faults

# The request fields of vLLM 0.32.0 that the simulator accepts and ignores, by path.
_IGNORED_FIELDS: dict[str, str] = json.loads(files("simulator").joinpath("ignored_fields.json").read_text())


def describe(routes: Mapping[str, Sequence[type[Body]]], faults: Faults) -> Json:
    """`routes` maps "METHOD /path" to the bodies it takes. Several become an `anyOf`."""
    paths: dict[str, Json] = {}
    schemas: dict[str, Json] = {}
    for route in [*routes, *sorted(faults.extra_routes)]:
        method, _, path = route.partition(" ")
        if path in faults.missing_routes:
            continue
        operation: Json = {"responses": {"200": {"description": "Successful Response"}}}
        if shapes := routes.get(route):
            references, components = msgspec.json.schema_components(shapes, ref_template="#/components/schemas/{name}")
            for name in [*_IGNORED_FIELDS[path].split(), *faults.extra_fields.get(path, [])]:
                for shape in shapes:
                    components[shape.__name__]["properties"].setdefault(name, {"title": name})
            schemas |= components
            schema = references[0] if len(references) == 1 else {"anyOf": references, "title": "Request"}
            operation["requestBody"] = {"content": {"application/json": {"schema": schema}}, "required": True}
        paths.setdefault(path, {})[method.lower()] = operation
    info = {"title": "Simulated vLLM", "version": faults.version}
    return {"openapi": "3.1.0", "info": info, "paths": paths, "components": {"schemas": schemas}}
