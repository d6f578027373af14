"""The inference routes, with all that the gateway knows about each. Taken from vLLM 0.13.0 and 0.32.0."""

from typing import Literal

from msgspec import Struct

_ENGINE = "reaches the engine's internals. Leave it out"
_COSTLY = "lets one caller exhaust the server. Ask the server's operator to make it the server's own setting"
_STORE = "uses a store that all callers of the server share. Send the whole conversation in `input`"

#: The answer would differ without these, so they are refused with the reason and the remedy, whatever a server's
#: policy says. A value that asks for nothing (null, false, 0, empty) is dropped, as clients send those by default.
REFUSED = {
    "use_beam_search": "runs without the salt on some vLLM releases. Sample with `n`",
    "kv_transfer_params": _ENGINE,
    "ec_transfer_params": _ENGINE,
    "vllm_xargs": _ENGINE,
    "logits_processors": _ENGINE,
    "mm_payload": _ENGINE,
    "return_mm_kwargs": _ENGINE,
    "prompt_embeds": _ENGINE,
    "previous_input_messages": _ENGINE,
    "chat_template": _COSTLY,
    "mm_processor_kwargs": _COSTLY,
    "media_io_kwargs": _COSTLY,
    "best_of": "generates sequences that are not counted. Ask for them with `n`",
    "previous_response_id": _STORE,
    "conversation": _STORE,
    "background": "uses a store that all callers of the server share. Wait for the reply, or stream it",
    "mcp_servers": "runs tools on the server. Call them from the client, as function tools",
}

#: The answer is the same without these, so they are dropped and named, whatever a server's policy says. They would let
#: a caller jump the queue, collide with another's request, or leave a reply where any caller could fetch it.
IGNORED = frozenset({"priority", "session_id", "request_id", "store"})

#: `chat_template_kwargs` become arguments of the renderer, where these are more than template variables.
REFUSED_TEMPLATE_ARGUMENTS = {**REFUSED, **dict.fromkeys((*IGNORED, "tokenize", "cache_salt"), _ENGINE)}


class Route(Struct, frozen=True):
    """Which shapes a request can have follows from its fields."""

    allowed: frozenset[str]
    #: The fields that can hold content parts, and so media.
    content: tuple[str, ...]
    #: The fields that may be a list of prompts, each of which the server runs by itself.
    batches: tuple[str, ...] = ()
    #: The fields that cap the output, in the server's order of precedence. A route without any generates nothing.
    output_caps: tuple[str, ...] = ()
    path: str = ""
    #: Whose API it follows, which decides how its errors look, how its streams end and where it names the user.
    family: Literal["openai", "responses", "anthropic"] = "openai"
    #: In a stream, each of these stands for about one token.
    token_mark: bytes = b'"delta"'
    #: Whether LiteLLM is known to pass the salt on. The plug-in refuses any other route.
    via_litellm: bool = False
    #: Whether its prompts can hold images, audio or video.
    takes_media: bool = True
    #: Other paths that callers use for it, and other names of its fields. The server gets only the spelling that the
    #: probes have tried.
    other_paths: tuple[str, ...] = ()
    other_names: dict[str, str] = {}
    #: The field that the server reads again with each item of a batch.
    repeated: str = ""
    #: Set on a route that only counts tokens. It reaches no engine and so no prefix cache, and is open wherever the
    #: first of these routes that is open for the model is.
    opens_with: tuple[str, ...] = ()
    #: Its body is a form with an audio file. vLLM has no field for a salt there.
    takes_upload: bool = False


def _names(*groups: str) -> frozenset[str]:
    return frozenset(" ".join(groups).split())


_SAMPLING = """stream temperature top_p top_k min_p seed stop stop_token_ids frequency_penalty presence_penalty
    repetition_penalty logit_bias ignore_eos include_stop_str_in_output skip_special_tokens structured_outputs user"""
#: How vLLM 0.11 and earlier spell `structured_outputs`.
_GUIDED = "guided_json guided_regex guided_choice guided_grammar guided_whitespace_pattern structural_tag"
_COMPLETING = """max_tokens min_tokens n echo logprobs logprob_token_ids prompt_logprobs response_format stream_options
    allowed_token_ids bad_words add_special_tokens spaces_between_special_tokens repetition_detection
    return_token_ids return_tokens_as_token_ids thinking_token_budget truncate_prompt_tokens truncation_side
    length_penalty return_token_offsets routed_experts_prompt_start"""
_TEMPLATE = "add_generation_prompt continue_final_message chat_template_kwargs"
_POOLING = "truncate_prompt_tokens truncation_side use_activation padding user"
_SCORING = "instruction max_tokens_per_doc max_tokens_per_query chat_template_kwargs activation softmax"
_SPEECH = """file language to_language prompt hotwords response_format stream stream_include_usage
    stream_continuous_usage_stats max_completion_tokens temperature top_p top_k min_p seed frequency_penalty
    presence_penalty repetition_penalty include_stop_str_in_output"""
_SALTED = ("chat", "completions", "responses", "messages", "embeddings", "rerank", "score")

ROUTE_TABLE = {
    "chat": Route(
        _names(
            _SAMPLING,
            _GUIDED,
            _COMPLETING,
            _TEMPLATE,
            "messages max_completion_tokens tools tool_choice parallel_tool_calls top_logprobs documents",
            "reasoning_effort include_reasoning return_prompt_text",
        ),
        content=("messages",),
        output_caps=("max_completion_tokens", "max_tokens"),
        path="/v1/chat/completions",
        via_litellm=True,
    ),
    "completions": Route(
        _names(_SAMPLING, _GUIDED, _COMPLETING, "prompt suffix"),
        content=("prompt",),
        batches=("prompt",),
        output_caps=("max_tokens",),
        path="/v1/completions",
        token_mark=b'"text"',
        via_litellm=True,
        takes_media=False,
    ),
    "responses": Route(
        _names(
            _SAMPLING,
            "input instructions max_output_tokens max_tool_calls tools tool_choice parallel_tool_calls text",
            "reasoning include include_reasoning metadata top_logprobs truncation chat_template_kwargs",
            "enable_response_messages prompt",
        ),
        content=("input", "prompt"),
        output_caps=("max_output_tokens",),
        path="/v1/responses",
        family="responses",
        via_litellm=True,
    ),
    "messages": Route(
        _names(
            "messages system max_tokens stream temperature top_p top_k stop_sequences tools tool_choice",
            "thinking output_config metadata chat_template_kwargs",
        ),
        content=("messages", "system"),
        output_caps=("max_tokens",),
        path="/v1/messages",
        family="anthropic",
        via_litellm=True,
    ),
    "embeddings": Route(
        _names(
            _POOLING,
            _TEMPLATE,
            "input messages dimensions encoding_format embed_dtype endianness add_special_tokens normalize",
        ),
        content=("input", "messages"),
        batches=("input", "messages"),
        path="/v1/embeddings",
        via_litellm=True,
    ),
    "rerank": Route(
        _names(_POOLING, _SCORING, "query documents top_n"),
        content=("query", "documents"),
        batches=("documents",),
        path="/v1/rerank",
        other_paths=("/rerank", "/v2/rerank"),
        repeated="query",
    ),
    "score": Route(
        _names(_POOLING, _SCORING, "text_1 text_2"),
        content=("text_1", "text_2"),
        batches=("text_1", "text_2"),
        path="/v1/score",
        other_paths=("/score",),
        other_names=dict.fromkeys(("queries", "data_1"), "text_1")
        | dict.fromkeys(("documents", "items", "data_2"), "text_2"),
        repeated="text_1",
    ),
    "transcriptions": Route(
        _names(_SPEECH, "timestamp_granularities[]"), content=(), path="/v1/audio/transcriptions", takes_upload=True
    ),
    "translations": Route(_names(_SPEECH), content=(), path="/v1/audio/translations", takes_upload=True),
    "count_tokens": Route(
        _names("messages system tools tool_choice thinking output_config chat_template_kwargs"),
        content=("messages", "system"),
        path="/v1/messages/count_tokens",
        family="anthropic",
        opens_with=("messages",),
    ),
    "tokenize": Route(
        _names(_TEMPLATE, "prompt messages tools add_special_tokens return_token_strs"),
        content=("messages",),
        path="/tokenize",
        opens_with=_SALTED,
    ),
    "detokenize": Route(_names("tokens"), content=(), path="/detokenize", takes_media=False, opens_with=_SALTED),
}
