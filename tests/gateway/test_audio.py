"""Against the simulator, and against a real vLLM with a Whisper model where SALTERN_TEST_VLLM_AUDIO_URL names one."""

import io
import os
import secrets
import wave

import openai
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from urllib3 import encode_multipart_formdata

from gateway.contract import AUDIO_ROUTES, DROPPED_HEADER, REFUSAL_HEADER, Limits
from gateway.policy.errors import Refusal
from gateway.policy.fence import MAX_AUDIO_BYTES
from gateway.policy.forms import MAX_PARTS, encode_form, parse_form
from simulator.engine import Model
from tests.gateway.configs import SALT, fenced, model, secret, server, tenant
from tests.gateway.rig import store

FORM = "multipart/form-data; boundary=edge"
REAL = os.environ.get("SALTERN_TEST_VLLM_AUDIO_URL")


def silence(seconds):
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(bytes(32_000 * seconds))
    return file.getvalue()


@pytest.fixture
def hearing(request, rig, sim, vault_server):
    sim.models.append(Model("sim-speech", "transcribe", 8192))
    url, name, path = sim.url, "sim-speech", "servers/shared/1"
    if getattr(request, "param", "") == "vllm":
        api_key, url, path = os.environ["SALTERN_TEST_VLLM_KEY"], REAL, f"servers/real/{secrets.token_hex(4)}"
        store(vault_server, path, api_key)
        name = requests.get(f"{url}/v1/models", headers={"Authorization": f"Bearer {api_key}"}).json()["data"][0]["id"]
    models = [model(upstream_name=name, routes=list(AUDIO_ROUTES)), model("embed")]
    rig.portal.change(servers=[server(url, models=models, api_key_path=path)])
    return rig.start()


def upload(gateway, file=b"", route="transcriptions", stream=False, **fields):
    form = {
        "data": {"model": "chat", "stream": stream} | fields,
        "files": {"file": ("private.wav", file or silence(3))},
    }
    return requests.post(gateway.url + AUDIO_ROUTES[route], headers={"x-api-key": secret("a")}, stream=stream, **form)


@pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
@pytest.mark.parametrize("hearing", ["simulator", *["vllm"] * bool(REAL)], indirect=True)
def test_audio_is_charged_by_its_length_in_every_form_of_reply(hearing):
    audio = openai.OpenAI(base_url=f"{hearing.url}/v1", api_key=secret("a"), max_retries=0).audio
    replies = []
    for route in (audio.transcriptions, audio.translations):
        for form in ("json", "verbose_json"):
            options = {"response_format": form, "extra_body": {"language": "en", "max_completion_tokens": 8}}
            replies.append(route.with_raw_response.create(model="chat", file=("a.wav", silence(3)), **options))
            assert replies[-1].parse().text is not None
    for route in AUDIO_ROUTES:
        replies.append(upload(hearing, route=route, stream=True, language="en", max_completion_tokens=8))
        assert '"model":"chat"' in replies[-1].text
        assert replies[-1].text.endswith("data: [DONE]\n\n")
    for line in map(hearing.logged, replies):
        # In a stream vLLM adds the few tokens that tell the model its task.
        assert (line["outcome"], line["prompt_tokens"] // 10, line["estimated"]) == ("ok", 30, False)
    rejected = upload(hearing, b"not audio")
    assert (rejected.status_code, hearing.logged(rejected)["prompt_tokens"]) == (400, 0)


def test_leaving_a_stream_early_costs_the_whole_length(hearing, sim):
    sim.faults.stall = "mid-stream"
    with upload(hearing, silence(5), stream=True) as reply:
        next(reply.iter_content(1))
    assert [hearing.logged(reply)[name] for name in ("outcome", "prompt_tokens")] == ["cancelled", 500]


def test_the_form_is_written_again_from_allowed_fields_and_held_to_the_limits(rig, hearing, sim, stopped_redis_clock):
    rig.publish(tenant(limits=Limits(tpm=700)))
    reply = upload(hearing, prompt="Tide", priority=1, cache_salt=SALT, **{"include[]": "logprobs"})
    assert reply.headers[DROPPED_HEADER] == "priority, include[]"
    sent = sim.requests[-1].body
    assert (set(sent), sent["model"], sent["file"].filename) == (
        {"model", "stream", "prompt", "file"},
        "sim-speech",
        "audio",
    )
    assert upload(hearing, use_beam_search=True).json()["error"]["param"] == "use_beam_search"
    assert upload(hearing, model="embed").headers[REFUSAL_HEADER] == "route"
    assert upload(hearing).headers[REFUSAL_HEADER] == "tpm"


def test_audio_is_refused_without_a_file_with_too_large_a_one_and_where_media_are_refused():
    models = [model(routes=list(AUDIO_ROUTES))]
    for file, refused, status in [(b"", [], 400), (bytes(MAX_AUDIO_BYTES + 1), [], 413), (b"x", ["audio"], 403)]:
        on = server("http://127.0.0.1", models=models, refused_shapes=refused)
        with pytest.raises(Refusal) as caught:
            fenced("translations", {"model": "chat", "file": file}, on=on)
        assert caught.value.status == status


@given(st.lists(st.sampled_from([b"\r\n", b"--", b"-edg", b"\xff", b"\n"])).map(b"".join), st.text(max_size=20))
def test_a_form_is_read_as_it_was_written(file, text):
    form = {"file": file, "prompt": text, "stream": True, "timestamp_granularities[]": ["word", "segment"]}
    assert parse_form(encode_form(form, FORM), FORM) == form


@pytest.mark.parametrize(
    ("raw", "content_type", "status"),
    [
        (b"{}", "application/json", 415),
        (b"", "multipart/form-data", 415),
        (b"", FORM, 400),
        (encode_form({"file": b"x"}, FORM)[:-6], FORM, 400),
        (b"--edge\r\n\r\nx\r\n--edge--", FORM, 400),
        (encode_multipart_formdata([("a", "b")] * (MAX_PARTS + 1), "edge")[0], FORM, 400),
        (encode_form({"prompt": b"\xff"}, FORM), FORM, 400),
        (encode_form({"prompt": "x" * 20_000}, FORM), FORM, 400),
    ],
    ids=range(8),
)
def test_a_malformed_or_costly_form_is_refused(raw, content_type, status):
    with pytest.raises(Refusal) as caught:
        parse_form(raw, content_type)
    assert caught.value.status == status


@pytest.mark.parametrize("parameter", ["{0}*0*=a; {0}*=b", "{0}*=idna''b"])
def test_a_badly_encoded_name_or_boundary_is_refused(parameter):
    raw = f"--b\r\nContent-Disposition: form-data; {parameter.format('name')}\r\n\r\nx\r\n--b--".encode()
    for boundary, status in ("boundary=b", 400), (parameter.format("boundary"), 415):
        with pytest.raises(Refusal) as caught:
            parse_form(raw, f"multipart/form-data; {boundary}")
        assert caught.value.status == status
