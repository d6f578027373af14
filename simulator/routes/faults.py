"""The simulator's own routes, which no vLLM has: change the faults, and read what really happened."""

import msgspec
from aiohttp import web

from simulator.errors import ApiError
from simulator.exchange import SIMULATOR, json_reply, read_json

PREFIX = "/simulator/"


async def change_faults(request: web.Request) -> web.Response:
    """Set the fields that the body names, all or none, and reply with every field."""
    simulator = request.app[SIMULATOR]
    changes = await read_json(request)
    try:
        if request.content_type != "application/json" or not isinstance(changes, dict):
            raise ValueError("Send a JSON object of the fields to change, as application/json.")
        simulator.faults = simulator.faults.changed(changes)
    except (ValueError, msgspec.ValidationError) as error:
        return json_reply(ApiError(str(error)).openai_shape(), 400)
    return json_reply(simulator.faults)


async def counts(request: web.Request) -> web.Response:
    simulator = request.app[SIMULATOR]
    totals = {"cross_salt_hits": simulator.cross_salt_hits, "usage": simulator.usage}
    return json_reply(totals | {"engines": simulator.engine_counts})
