"""The port for Prometheus and the orchestrator. It names tenants, so tenants must not be able to reach it."""

from aiohttp import web
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from gateway.proxy.listener import Listener
from gateway.replica import Replica


async def open_internal_port(replica: Replica) -> Listener:
    async def handle(request: web.BaseRequest) -> web.Response:
        if request.path == "/metrics":
            return web.Response(body=await replica.metrics_page(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
        if request.path == "/health":
            return web.json_response({"alive": True})
        if request.path == "/ready":
            version = replica.register.version
            state = {
                "ready": replica.ready,
                "replica": replica.name,
                "config_version": version.number if version else None,
                "degraded": replica.problems,
            }
            return web.json_response(state, status=200 if state["ready"] else 503)
        return web.json_response({"error": "This port serves /metrics, /health and /ready."}, status=404)

    listener = Listener(handle, replica.settings.client_timeout)
    await listener.open(replica.settings.internal, "GATEWAY_INTERNAL")
    return listener
