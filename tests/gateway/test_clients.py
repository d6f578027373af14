"""Every route through the official clients: against the simulator, and against a real vLLM where one is named.

SALTERN_TEST_VLLM_URL names a server that generates, SALTERN_TEST_VLLM_POOLING_URL one started with `--runner pooling`,
SALTERN_TEST_VLLM_TOOLS_URL one with a `--tool-call-parser`, and SALTERN_TEST_VLLM_KEY is their API key.
"""

import json
import os
import secrets

import anthropic
import openai
import pytest
import requests

from gateway.contract import DROPPED_HEADER, Limits
from tests.gateway.configs import SALT, model, secret, server, tenant
from tests.gateway.rig import store
from tests.polling import wait_for

# The official client marks a call that vLLM still serves, and so must the gateway.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

HELLO = [{"role": "user", "content": "Hello"}]
SCHEMA = {
    "type": "object",
    "properties": {"tide": {"enum": ["high", "low"]}},
    "required": ["tide"],
    "additionalProperties": False,
}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def on(variable):
    servers = [pytest.param(None, id="simulator")]
    if url := os.environ.get(variable):
        servers.append(pytest.param(url, id="vllm"))
    return pytest.mark.parametrize("served", servers, indirect=True)


generating, pooling = on("SALTERN_TEST_VLLM_URL"), on("SALTERN_TEST_VLLM_POOLING_URL")


@pytest.fixture
def served(request, rig, vault_server):
    if url := getattr(request, "param", None):
        api_key, path = os.environ.get("SALTERN_TEST_VLLM_KEY", "none"), f"servers/real/{secrets.token_hex(4)}"
        store(vault_server, path, api_key)
        listed = requests.get(f"{url}/v1/models", headers={"Authorization": f"Bearer {api_key}"}).json()["data"]
        models = [model(name, upstream_name=listed[0]["id"]) for name in ("chat", "embed")]
        rig.portal.change(servers=[server(url, models=models, api_key_path=path)])
    return rig.start()


def openai_client(gateway, name="a"):
    return openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=secret(name), max_retries=0)


def anthropic_client(gateway, name="a"):
    return anthropic.Anthropic(base_url=gateway.url, api_key=secret(name), max_retries=0)


def assert_billed(rig, *counts):
    """`counts` are the prompt and completion tokens of each reply, as the client saw them."""
    wait_for(lambda: rig.portal.ledger("requests") == len(counts))
    billed = [rig.portal.ledger(name) for name in ("prompt_tokens", "completion_tokens", "estimated_requests")]
    assert billed == [sum(prompt for prompt, _ in counts), sum(completion for _, completion in counts), 0]


@generating
def test_chat_and_completions(rig, served):
    client, usages = openai_client(served), []
    for create, given in [
        (client.chat.completions.create, {"messages": HELLO}),
        (client.completions.create, {"prompt": "The tide"}),
    ]:
        whole = create(model="chat", max_tokens=3, **given)
        chunks = list(create(model="chat", max_tokens=3, stream=True, stream_options={"include_usage": True}, **given))
        assert {each.model for each in (whole, *chunks)} == {"chat"}
        usages += [whole.usage, chunks[-1].usage]
    assert_billed(rig, *((usage.prompt_tokens, usage.completion_tokens) for usage in usages))
    assert all(
        chunk.choices
        for chunk in client.chat.completions.create(model="chat", messages=HELLO, max_tokens=2, stream=True)
    )


@generating
def test_responses(rig, served):
    client = openai_client(served)
    whole = client.responses.create(model="chat", input="Hello", max_output_tokens=3)
    streamed = list(client.responses.create(model="chat", input="Hello", max_output_tokens=3, stream=True))[-1].response
    assert whole.output_text
    assert streamed.output_text
    assert_billed(rig, *((each.usage.input_tokens, each.usage.output_tokens) for each in (whole, streamed)))


@generating
def test_messages(rig, served):
    client = anthropic_client(served)
    whole = client.messages.create(model="chat", max_tokens=3, system="Be brief.", messages=HELLO)
    with client.messages.stream(model="chat", max_tokens=3, messages=HELLO) as stream:
        streamed = stream.get_final_message()
    assert (whole.model, bool(whole.content[0].text), bool(streamed.content[0].text)) == ("chat", True, True)
    usages = [whole.usage, streamed.usage]
    cache = [(usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0) for usage in usages]
    assert_billed(rig, *((u.input_tokens + more, u.output_tokens) for u, more in zip(usages, cache, strict=True)))


@generating
@pytest.mark.parametrize("route", ["chat", "completions", "responses", "messages"])
def test_a_tenant_hits_and_another_misses_though_it_sends_the_firsts_salt(rig, served, route):
    text = " ".join(secrets.choice(["salt", "tide", "pan", "sea"]) for _ in range(200))
    cap = {"max_output_tokens" if route == "responses" else "max_tokens": 1}
    for name in "aab":
        assert served.post(route, name, text=text, cache_salt=SALT, **cap).ok
    served.stop()
    rows = [row for batch in rig.portal.batches for row in batch.usage]
    assert {row.tenant for row in rows if row.cached_tokens} == {"a"}


@generating
def test_structured_output(served):
    shape = {"type": "json_schema", "json_schema": {"name": "tide", "schema": SCHEMA}}
    create = openai_client(served).chat.completions.with_raw_response.create
    reply = create(model="chat", messages=HELLO, max_tokens=20, temperature=0, response_format=shape)
    assert DROPPED_HEADER not in reply.headers
    assert json.loads(reply.parse().choices[0].message.content)["tide"] in ("high", "low")


@on("SALTERN_TEST_VLLM_TOOLS_URL")
def test_both_clients_get_a_tool_call(served):
    reply = openai_client(served).chat.completions.create(
        model="chat",
        messages=HELLO,
        max_tokens=60,
        temperature=0,
        tools=[{"type": "function", "function": {"name": "note", "parameters": SCHEMA, "strict": True}}],
        tool_choice={"type": "function", "function": {"name": "note"}},
    )
    assert "tide" in json.loads(reply.choices[0].message.tool_calls[0].function.arguments)
    message = anthropic_client(served).messages.create(
        model="chat",
        messages=HELLO,
        max_tokens=60,
        tools=[{"name": "note", "input_schema": SCHEMA, "strict": True}],
        tool_choice={"type": "tool", "name": "note"},
        extra_body={"temperature": 0},
    )
    assert "tide" in message.content[-1].input


def test_tools_and_inline_pictures_pass_unchanged(served, sim):
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
    given = {
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Which tide?"}, picture]}],
        "tools": [{"type": "function", "function": {"name": "note", "parameters": SCHEMA}}],
        "tool_choice": {"type": "function", "function": {"name": "note"}},
    }
    reply = openai_client(served).chat.completions.create(model="chat", **given)
    assert reply.choices[0].message.tool_calls[0].function.name == "note"
    assert sim.requests[-1].body.items() >= given.items()

    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}
    given = {
        "messages": [{"role": "user", "content": [picture]}],
        "tools": [{"name": "note", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "note"},
    }
    assert anthropic_client(served).messages.create(model="chat", max_tokens=50, **given).content[-1].name == "note"
    assert sim.requests[-1].body.items() >= given.items()


@pooling
def test_embeddings_and_rerank(rig, served):
    client = openai_client(served)
    embedded = client.embeddings.create(model="embed", input=["High tide", "Low tide"])
    assert (embedded.model, len(embedded.data), type(embedded.data[0].embedding[0])) == ("embed", 2, float)
    ranked = client.post("/rerank", cast_to=object, body={"model": "embed", "query": "Tide", "documents": ["a", "b"]})
    assert {result["index"] for result in ranked["results"]} == {0, 1}
    assert_billed(rig, (embedded.usage.prompt_tokens, 0), (ranked["usage"]["total_tokens"], 0))


@generating
def test_each_client_lists_models_and_sees_errors_in_its_own_shape(rig, served):
    rig.publish(tenant("b", limits=Limits(rpm=0)))
    for library, make, create in [
        (openai, openai_client, lambda client: client.chat.completions.create),
        (anthropic, anthropic_client, lambda client: client.messages.create),
    ]:
        assert [each.id for each in make(served).models.list()] == ["chat", "embed"]
        for error, name, fields, words in [
            (library.AuthenticationError, "stranger", {}, "API key"),
            (library.PermissionDeniedError, "a", {"model": "other"}, "Allowed"),
            (library.RateLimitError, "b", {}, "requests a minute"),
            (library.BadRequestError, "a", {"extra_body": {"use_beam_search": True}}, "use_beam_search"),
            (library.BadRequestError, "a", {"extra_body": {"temperature": -1}}, "temperature"),
        ]:
            with pytest.raises(error) as caught:
                create(make(served, name))(**{"model": "chat", "max_tokens": 1, "messages": HELLO} | fields)
            described = caught.value.body if library is openai else caught.value.body["error"]
            assert words in described["message"]
            assert library is openai or caught.value.body["type"] == "error"
