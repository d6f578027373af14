"""The cast of the gateway's tests: tenants `a` and `b`, each with one key, on one server."""

from gateway.contract import (
    KEY_PREFIX,
    ROUTES,
    Config,
    Endpoint,
    Key,
    Limits,
    Model,
    OpenRoute,
    Price,
    Salt,
    Server,
    Tenant,
    Version,
    digest_of,
)
from gateway.policy.fence import fence, place
from gateway.policy.register import Register

SERVER_KEY = "upstream-4f1c9a7e52d8b3"
SALTS = {
    "salts/a/1": "Qm7vXk2LpZ9rT4wYb8NcJ5hGd3FsA6eUo1iKy0MxRtV",
    "salts/a/2": "hW3nB8-qLz5XcV1mK9pRj7TfD2gYs6AeU4oIy0NuE_b",
    "salts/b/1": "Zt6Ry1Ep9Wq4Ua8Io3Ps7Df2Gh5Jk0LxCvBnMmNbVcX",
}
SALT = SALTS["salts/a/1"]
POOLING = ("embeddings", "rerank", "score")
ALLOWED = {"chat": "shared", "embed": "shared"}


def secret(name):
    return KEY_PREFIX + digest_of(name)[:43]


def key(name, **fields):
    return Key(**{"id": f"key-{name}", "digest": digest_of(secret(name)), "account": f"account-{name}"} | fields)


def tenant(slug="a", **fields):
    usual = {"state": "serving", "scope": "tenant", "salt": Salt(f"salts/{slug}/1"), "models": ALLOWED}
    return Tenant(**{"slug": slug, "limits": Limits(), "keys": [key(slug)]} | usual | fields)


def model(name="chat", **fields):
    return Model(**{"name": name, "upstream_name": "served", "routes": list(ROUTES), "price": Price()} | fields)


def server(*urls, **fields):
    usual = {"name": "shared", "models": [model(), model("embed"), model("other")], "api_key_path": "servers/shared/1"}
    return Server(**{"urls": list(urls)} | usual | fields)


def opened(url, **closed_shapes):
    """An endpoint at which every route of every model is open."""
    routes = [OpenRoute(name, route, closed_shapes) for name in ("chat", "embed", "other") for route in ROUTES]
    return Endpoint(url, routes=routes)


def closed(url):
    return Endpoint(url)


def version(number):
    return Version(number, digest_of(str(number)))


def body(route, text="Hello", **fields):
    messages = [{"role": "user", "content": text}]
    usual = {
        "chat": {"messages": messages, "max_tokens": 4},
        "completions": {"prompt": text, "max_tokens": 4},
        "responses": {"input": text, "max_output_tokens": 4},
        "messages": {"messages": messages, "max_tokens": 4},
        "embeddings": {"model": "embed", "input": text},
        "rerank": {"model": "embed", "query": text, "documents": ["One", "Two"]},
        "score": {"model": "embed", "text_1": text, "text_2": ["One", "Two"]},
        "count_tokens": {"messages": messages},
        "tokenize": {"prompt": text},
        "detokenize": {"tokens": [1, 2]},
    }
    return {"model": "chat"} | usual[route] | fields


def fenced(route="chat", given=None, *, owner=None, on=None, name="a", size=100, headers=None, **fields):
    """The call that the policy makes of a body, with no I/O."""
    register = Register()
    register.apply(Config(version(1), [owner or tenant()], [on or server("http://127.0.0.1")]))
    caller = register.identify(secret(name), 0)
    given = body(route, **fields) if given is None else given
    return fence(caller, route, *place(register, caller, given), given, size=size, salt=SALT, headers=headers or {})
