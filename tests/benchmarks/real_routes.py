"""Sends the same requests to a real vLLM directly and through a whole stack, and compares the replies and the bill.

    python -m tests.benchmarks.real_routes URL --key KEY [--route score]

Run it once with a chat model and once with a model that embeds or scores. It tries the routes that the checks open.
"""

import argparse
import json
import tempfile
from pathlib import Path

import pytest

from tests.benchmarks.real_vllm import TIMEOUT, first_run_finished, report, request_tenant, wait_until_live
from tests.e2e.api import send
from tests.e2e.stack import Stack
from tests.polling import wait_for

MESSAGES = [{"role": "user", "content": "Name a kind of salt."}]
TEXTS = ["The sea is salty.", "Rivers are fresh."]
RANKING = {"query": "What is salty?", "documents": TEXTS}
SCORING = {"text_1": "What is salty?", "text_2": TEXTS}
SCHEMA = {"type": "object", "properties": {"salty": {"type": "boolean"}}, "required": ["salty"]}
CHAT = {"messages": MESSAGES, "max_tokens": 12, "temperature": 0}


def scores(field, name):
    return lambda reply: pytest.approx([each[name] for each in reply.json()[field]], abs=1e-3)


def text(reply):
    return reply.json()["choices"][0]["message"]["content"]


def description(reply):
    return len(reply.content), json.loads(reply.headers["metadata"])["data"]


#: The route that must be open, the path, the body, and the part of the reply that must not differ.
REQUESTS = [
    ("chat", "/v1/chat/completions", CHAT | {"store": True, "priority": 0, "best_of": 1}, text),
    ("chat", "/v1/chat/completions", CHAT | {"structured_outputs": {"json": SCHEMA}}, text),
    ("messages", "/v1/messages/count_tokens", {"messages": MESSAGES}, lambda reply: reply.json()["input_tokens"]),
    ("chat", "/tokenize", {"messages": MESSAGES}, lambda reply: reply.json()["tokens"]),
    ("chat", "/tokenize", {"prompt": TEXTS[0]}, lambda reply: reply.json()["tokens"]),
    ("chat", "/detokenize", {"tokens": [504, 3426]}, lambda reply: reply.json()["prompt"]),
    ("score", "/tokenize", {"prompt": TEXTS[0]}, lambda reply: reply.json()["tokens"]),
    ("embeddings", "/v1/embeddings", {"input": TEXTS, "encoding_format": "bytes"}, description),
    *(("score", path, SCORING, scores("data", "score")) for path in ("/v1/score", "/score")),
    *(
        ("rerank", path, RANKING, scores("results", "relevance_score"))
        for path in ("/v1/rerank", "/rerank", "/v2/rerank")
    ),
]


def prompt_tokens(reply):
    return (json.loads(reply.headers.get("metadata") or reply.text).get("usage") or {}).get("prompt_tokens", 0)


def compare(stack, tenant, options, opened):
    counted = sent = 0
    for route, path, body, part in REQUESTS:
        if route not in opened:
            continue
        body = body | {"model": tenant.model}
        direct = send("POST", options.url + path, options.key, json=body)
        through = tenant.request("POST", path, json=body)
        assert (direct.status_code, through.status_code) == (200, 200), (path, direct.text, through.text)
        found = part(through)
        assert getattr(found, "expected", found) == part(direct), path
        counted, sent = counted + prompt_tokens(direct), sent + 1
        print(f"{path} gave the same reply: {found!r:.100}")
    assert sent, "No route is open."

    def ledger():
        usage = stack.api("owner").get(f"tenants/{tenant.slug}/usage/")
        return usage["requests"] == sent and usage

    assert wait_for(ledger, "the ledger")["prompt_tokens"] == counted
    print(f"The ledger has {sent} requests and {counted} prompt tokens, as the server counted them.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--key", default="")
    parser.add_argument("--route", action="append", help="Check and try only these.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        stack = Stack(Path(folder), "--no-examples")
        try:
            operator = stack.start().api("operator")
            fields = {"hidden_engines": 1} | ({"routes": options.route} if options.route else {})
            server = operator.post("servers/", name="real", urls=[options.url], api_key=options.key, **fields)
            model = server["models"][0]["name"]
            # Pooling routes are checked by timing, which on a CPU the server's own checks would drown.
            wait_for(lambda: first_run_finished(operator), "the first run", timeout=TIMEOUT, interval=2)
            report(operator)
            request_tenant(stack, "first", model)
            tenant = wait_until_live(stack, "first", model)
            routes = [route for route in operator.list("routes/") if route["server"] == "real"]
            compare(stack, tenant, options, {route["route"] for route in routes if route["open"]})
        finally:
            stack.discard()


if __name__ == "__main__":
    main()
