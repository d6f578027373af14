"""Gets a call to a server. A request is sent again only if the server cannot have started on it."""

from collections.abc import Mapping

from gateway.policy.errors import RequestError
from gateway.policy.fence import Call
from gateway.proxy.pool import Answer, NotSent, Pool
from gateway.routes import ROUTE_TABLE
from gateway.settings import Settings
from gateway.sharing.targets import Target, affinity

_CONNECT_TIMEOUT = 5

RANK_HEADER = "X-data-parallel-rank"


class Unreachable(RequestError):
    """No server has seen the request."""

    def __init__(self, call: Call, cause: str) -> None:
        super().__init__(502, f"The server of {call.model.name} cannot be reached. Try again, or tell its operator.")
        self.cause = cause


class Upstream:
    def __init__(self, settings: Settings) -> None:
        tls, timeout = settings.upstream_tls, settings.upstream_timeout
        self._pool = Pool(tls, connect_timeout=_CONNECT_TIMEOUT, read_timeout=timeout)

    def urls_for(self, call: Call) -> list[str]:
        """Kept for programs of earlier releases. `gateway.sharing` chooses the endpoint."""
        return sorted(call.urls, key=lambda url: affinity(call.salt, url))

    async def send(
        self, call: Call, urls: list[str], api_keys: list[str], headers: Mapping[str, str], *, keep: bool = True
    ) -> Answer:
        """Returns with the headers from the first URL that takes a connection, which is a new one unless `keep`."""
        path, body, cause = ROUTE_TABLE[call.route].path, call.payload or call.encode(), "no address"
        headers = {**headers, "Content-Type": call.content_type}
        for url in urls:
            try:
                for position, api_key in enumerate(api_keys or [""], 1):
                    if api_key:
                        headers["Authorization"] = f"Bearer {api_key}"
                    answer = await self._pool.post(url, path, headers, body, keep=keep)
                    if answer.status not in (401, 403) or position >= len(api_keys):
                        return answer
                    answer.close()
            except NotSent as error:
                cause = str(error)
        raise Unreachable(call, cause)

    async def send_to(self, target: Target, call: Call, api_keys: list[str], headers: Mapping[str, str]) -> Answer:
        if not target.takes_rank:
            return await self.send(call, [target.url], api_keys, headers)
        answer = await self.send(call, [target.url], api_keys, {**headers, RANK_HEADER: str(target.rank)})
        if answer.status != 400 or not target.rank:
            return answer
        # The server may have been restarted with fewer engines since the portal last asked it.
        answer.close()
        answer = await self.send(call, [target.url], api_keys, headers)
        if answer.status == 200:
            target.takes_rank = False
        return answer

    async def close_idle(self) -> None:
        self._pool.close_idle()

    async def close(self) -> None:
        self._pool.close_idle(older_than=0)
