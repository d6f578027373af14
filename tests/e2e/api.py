"""Clients for a running stack: the portal's REST API as one role, and the gateways as one tenant."""

from dataclasses import dataclass

from gateway.direct import direct_session
from tests.polling import TIMEOUT


def send(method, url, token, *, headers=None, **options):
    headers = {"Authorization": f"Bearer {token}", **(headers or {})}
    return direct_session().request(method, url, headers=headers, **{"timeout": TIMEOUT, **options})


class Api:
    """Paths are relative to /api/v1/. `request` returns the response; the rest expect success and return its JSON."""

    def __init__(self, portal, token, *, verify=True):
        self.root = f"{portal}/api/v1/"
        self.token = token
        self.verify = verify

    def request(self, method, path, **options):
        url = path if path.startswith(self.root) else self.root + path
        return send(method, url, self.token, verify=self.verify, **options)

    def get(self, path, /, **query):
        return self._json("GET", path, params=query)

    def post(self, path, /, **body):
        return self._json("POST", path, json=body)

    def patch(self, path, /, **body):
        return self._json("PATCH", path, json=body)

    def list(self, path, /, **query):
        """Every result of a paged list."""
        page = self.get(path, **query)
        return page["results"] + (self.list(page["next"]) if page["next"] else [])

    def _json(self, method, path, **options):
        __tracebackhide__ = True
        response = self.request(method, path, **options)
        assert response.ok, f"{method} {path} answered {response.status_code}: {response.text[:2000]}"
        return response.json() if response.content else None


@dataclass
class LiveTenant:
    slug: str
    key: str
    key_id: str
    model: str
    gateways: list[str]
    verify: bool | str = True

    def request(self, method, path, *, gateway=0, **options):
        return send(method, self.gateways[gateway] + path, self.key, verify=self.verify, **options)

    def chat(self, prompt="Hello", *, gateway=0, **fields):
        body = {"model": self.model, "messages": [{"role": "user", "content": prompt}], "max_tokens": 1, **fields}
        return self.request("POST", "/v1/chat/completions", gateway=gateway, json=body)

    def cached_tokens(self, prompt, **options):
        response = self.chat(prompt, **options)
        assert response.ok, f"The gateway answered {response.status_code}: {response.text}"
        return (response.json()["usage"].get("prompt_tokens_details") or {}).get("cached_tokens", 0)

    def statuses(self):
        """What each gateway answers to this key, without using the server or the tenant's tokens."""
        return [self.request("GET", "/v1/models", gateway=index).status_code for index in range(len(self.gateways))]
