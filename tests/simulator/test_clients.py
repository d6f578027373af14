"""The official clients read the simulator's replies."""

import anthropic
import openai
import pydantic
import pytest

from tests.simulator.calls import KEY, LONG

HELLO = [{"role": "user", "content": "Hello"}]


class Place(pydantic.BaseModel):
    city: str
    nearby: "Place | None"


class Trip(pydantic.BaseModel):
    days: int
    to: Place


TRIP = Trip(days=1, to=Place(city="simulated", nearby=None))


@pytest.fixture
def client(sim):
    with openai.OpenAI(base_url=f"{sim.url}/v1", api_key=KEY, max_retries=0) as client:
        yield client


@pytest.fixture
def messages(sim):
    with anthropic.Anthropic(base_url=sim.url, auth_token=KEY, max_retries=0) as client:
        yield client.messages


def test_models_and_text_say_they_are_simulated(client):
    assert {(model.id, model.owned_by) for model in client.models.list()} == {
        (name, "saltern-simulator") for name in ["sim-chat", "sim-large", "sim-embed"]
    }
    [choice] = client.chat.completions.create(model="sim-large", messages=HELLO).choices
    assert (choice.message.content.split()[0], choice.finish_reason) == ("Simulated", "stop")


def test_chat_gives_json_and_forced_tool_calls(client):
    chat, request = client.chat.completions, {"model": "sim-chat", "messages": HELLO}
    assert chat.parse(**request, response_format=Trip).choices[0].message.parsed == TRIP
    request |= {"tools": [openai.pydantic_function_tool(Trip)], "tool_choice": "required"}
    with chat.stream(**request) as stream:
        for [choice] in (chat.parse(**request).choices, stream.get_final_completion().choices):
            assert choice.finish_reason == "tool_calls"
            assert choice.message.tool_calls[0].function.parsed_arguments == TRIP


def test_responses_gives_json_and_forced_tool_calls(client):
    with client.responses.stream(model="sim-chat", input="Hello", text_format=Trip) as stream:
        assert stream.get_final_response().output_parsed == TRIP
    tool = {"type": "function", "name": "plan", "parameters": Trip.model_json_schema()}
    choice = {"type": "function", "name": "plan"}
    with client.responses.stream(model="sim-chat", input=HELLO, tools=[tool], tool_choice=choice) as stream:
        [call] = stream.get_final_response().output
    assert (call.name, Trip.model_validate_json(call.arguments)) == ("plan", TRIP)


def test_messages_gives_forced_tool_calls(messages):
    tools = [{"name": "plan", "input_schema": Trip.model_json_schema()}]
    request = {"model": "sim-chat", "messages": HELLO, "max_tokens": 99, "tools": tools, "tool_choice": {"type": "any"}}
    with messages.stream(**request) as stream:
        for message in (stream.get_final_message(), messages.create(**request)):
            assert (message.stop_reason, Trip(**message.content[0].input)) == ("tool_use", TRIP)


def test_messages_splits_the_prompt_into_fresh_stored_and_cached_tokens(messages):
    request = {"model": "sim-chat", "max_tokens": 1, "messages": [{"role": "user", "content": LONG}]}
    usages = [messages.create(**request).usage for _ in range(2)]
    counts = [(each.input_tokens, each.cache_creation_input_tokens, each.cache_read_input_tokens) for each in usages]
    assert counts == [(11, 32, 0), (11, 0, 32)]


def test_messages_errors_have_anthropics_shape(messages):
    with pytest.raises(anthropic.NotFoundError) as error:
        messages.create(model="nope", max_tokens=1, messages=HELLO)
    assert error.value.body["type"] == "error"


def test_only_the_same_inline_image_hits_and_a_remote_one_is_refused(sim, client):
    def cached(url):
        content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What is it?"}]
        reply = client.chat.completions.create(model="sim-chat", messages=[{"role": "user", "content": content}])
        return reply.usage.prompt_tokens_details.cached_tokens

    assert [cached(f"data:image/png;base64,{data}") for data in ["AAAA", "AAAA", "BBBB"]] == [0, 64, 0]
    with pytest.raises(openai.BadRequestError, match="fetches no media"):
        cached(f"{sim.url}/picture.png")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_prompt_counts_once_however_many_choices_it_has(sim, client):
    reply = client.completions.create(model="sim-chat", prompt=["one two", "three"], n=2, max_tokens=3)
    assert [choice.index for choice in reply.choices] == [0, 1, 2, 3]
    for usage in (reply.usage, sim.usage):
        assert (usage.prompt_tokens, usage.completion_tokens) == (3, 12)


def test_embeddings_decode_to_the_same_vector_in_both_encodings(client):
    packed = client.embeddings.create(model="sim-embed", input=["sea salt", "pepper"])
    plain = client.embeddings.create(model="sim-embed", input="sea salt", encoding_format="float")
    assert packed.data[0].embedding == pytest.approx(plain.data[0].embedding)
    assert packed.data[0].embedding != packed.data[1].embedding
    assert packed.usage.prompt_tokens == 3
