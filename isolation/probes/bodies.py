"""The body of a probe, for each route and each shape of request that the gateway lets through on it."""

import base64
import hashlib
import io
import wave
import zlib
from typing import Any

from gateway.contract import Shape

#: The shapes that one probe combines. An item is a `Shape`, or another spelling of one, such as `NO_TOOL_CHOICE`.
Form = tuple[str, ...]

#: A server without a tool parser takes tools only if the model may not call them.
NO_TOOL_CHOICE = f"{Shape.TOOLS}:none"
#: A list in which only the last prompt is long, so that it alone sets the time.
LAST_PROMPT_ONLY = f"{Shape.LIST}:last"

_MEDIA = (Shape.IMAGE, Shape.AUDIO, Shape.VIDEO)
_GENERATING = (Shape.STREAM, Shape.TOOLS, Shape.STRUCTURED)

#: For each route, the shapes that can share a probe. A list stands alone because vLLM reports the cached tokens of
#: its last prompt only in a whole reply. Several sequences go with a stream, which reports those of the first: the
#: others hit the first one's blocks even on a sound server.
COMBINATIONS: dict[str, list[tuple[Shape, ...]]] = {
    "chat": [(*_GENERATING, Shape.SEQUENCES, *_MEDIA)],
    "completions": [(Shape.STREAM, Shape.STRUCTURED, Shape.SEQUENCES), (Shape.LIST,), (Shape.TOKENIZED,)],
    "responses": [(*_GENERATING, *_MEDIA)],
    "messages": [(*_GENERATING, Shape.IMAGE)],
    "embeddings": [(Shape.LIST,), (Shape.TOKENIZED,), (Shape.CHAT_INPUT, *_MEDIA)],
    "rerank": [(Shape.LIST,), _MEDIA],
    "score": [(Shape.LIST,), _MEDIA],
    "transcriptions": [],
    "translations": [],
}

_SAMPLES_PER_SECOND = 8000
_SCHEMA = {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]}
# 56 by 56 black pixels, since some image processors refuse anything under 28.
_PNG = "iVBORw0KGgoAAAANSUhEUgAAADgAAAA4AQAAAACA/QazAAAADklEQVR42mNgGAVDGQAAAcAAAb8Xq8EAAAAASUVORK5CYII="


def spellings(shape: Shape) -> list[str]:
    """In the order to try them."""
    return [shape.value, NO_TOOL_CHOICE] if shape == Shape.TOOLS else [shape.value]


def shapes_of(form: Form) -> list[Shape]:
    return [Shape(item.partition(":")[0]) for item in form]


def unstreamed(form: Form) -> Form:
    """The other shapes of a streamed form. Only a stream shows the hits of several sequences, so those go too."""
    return tuple(item for item in form if item not in (Shape.STREAM, Shape.SEQUENCES)) if Shape.STREAM in form else ()


def on_one_rank(form: Form) -> Form:
    """A request's sequences are spread over ranks and the slowest sets the time, which would hide a hit on one."""
    return tuple(LAST_PROMPT_ONLY if item == Shape.LIST else item for item in form if item != Shape.SEQUENCES)


def fields_for(route: str, prompt: str, form: Form = (), *, padded: bool = False) -> dict[str, Any]:
    """The least that makes a route read the prompt. With one token of output, a reply's time is that of the first.

    `padded` adds a third sequence or prompt. Ranks take a request's sequences in turn, so if there were always two,
    the one that the reply reports on could always go to the same rank.
    """
    shapes = shapes_of(form)
    fields = _BODIES[route](prompt, shapes)
    if Shape.STREAM in shapes:
        fields["stream"] = True
        if route in ("chat", "completions"):
            fields["stream_options"] = {"include_usage": True}
    if Shape.SEQUENCES in shapes:
        fields["n"] = 3 if padded else 2
    if Shape.LIST in shapes:
        prompts = next(value for value in fields.values() if isinstance(value, list))
        if LAST_PROMPT_ONLY in form:
            prompts[:] = ["probe", prompt]
        if padded:
            prompts.insert(1, "probe")
    if NO_TOOL_CHOICE in form:
        fields["tool_choice"] = {"type": "none"} if route == "messages" else "none"
    return fields


def _chat(prompt: str, shapes: list[Shape]) -> dict[str, Any]:
    fields = {"messages": _conversation(prompt, _media_parts(shapes)), **_completing(shapes)}
    if Shape.TOOLS in shapes:
        fields["tools"] = [{"type": "function", "function": {"name": "probe", "parameters": _SCHEMA}}]
    return fields


def _completions(prompt: str, shapes: list[Shape]) -> dict[str, Any]:
    return {"prompt": _raw_input(prompt, shapes), **_completing(shapes)}


def _responses(prompt: str, shapes: list[Shape]) -> dict[str, Any]:
    parts = _media_parts([shape for shape in shapes if shape != Shape.IMAGE])
    if Shape.IMAGE in shapes:
        parts.append({"type": "input_image", "image_url": f"data:image/png;base64,{_PNG}", "detail": "auto"})
    fields = {"input": _conversation(prompt, parts, "input_text") if parts else prompt, "max_output_tokens": 1}
    if Shape.TOOLS in shapes:
        fields["tools"] = [{"type": "function", "name": "probe", "parameters": _SCHEMA, "strict": False}]
    if Shape.STRUCTURED in shapes:
        fields["text"] = {"format": {"type": "json_schema", "name": "probe", "schema": _SCHEMA}}
    return fields


def _messages(prompt: str, shapes: list[Shape]) -> dict[str, Any]:
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": _PNG}}
    fields = {"messages": _conversation(prompt, [image] if Shape.IMAGE in shapes else []), "max_tokens": 1}
    if Shape.TOOLS in shapes:
        fields["tools"] = [{"name": "probe", "input_schema": _SCHEMA}]
    if Shape.STRUCTURED in shapes:
        fields["output_config"] = {"format": {"type": "json_schema", "schema": _SCHEMA}}
    return fields


def _embeddings(prompt: str, shapes: list[Shape]) -> dict[str, Any]:
    if (parts := _media_parts(shapes)) or Shape.CHAT_INPUT in shapes:
        return {"messages": _conversation(prompt, parts)}
    return {"input": _raw_input(prompt, shapes)}


def _rerank(prompt: str, shapes: list[Shape]) -> dict[str, Any]:
    if Shape.LIST in shapes:
        return {"query": "probe", "documents": _raw_input(prompt, shapes)}
    parts = _media_parts(shapes)
    return {"query": prompt, "documents": {"content": parts} if parts else ["probe"]}


def _score(prompt: str, shapes: list[Shape]) -> dict[str, Any]:
    return dict(zip(("text_1", "text_2"), _rerank(prompt, shapes).values(), strict=True))


def _speech(prompt: str, shapes: list[Shape]) -> dict[str, Any]:
    """Noise that is the same for the same prompt, and long enough to fill cache blocks."""
    noise = hashlib.shake_128(prompt.encode()).digest(8 * _SAMPLES_PER_SECOND)
    return {"file": _wav(noise), "language": "en", "max_completion_tokens": 1}


_BODIES = {
    "chat": _chat,
    "completions": _completions,
    "responses": _responses,
    "messages": _messages,
    "embeddings": _embeddings,
    "rerank": _rerank,
    "score": _score,
    "transcriptions": _speech,
    "translations": _speech,
}


def _completing(shapes: list[Shape]) -> dict[str, Any]:
    fields: dict[str, Any] = {"max_tokens": 1}
    if Shape.STRUCTURED in shapes:
        fields["response_format"] = {"type": "json_schema", "json_schema": {"name": "probe", "schema": _SCHEMA}}
    return fields


def _conversation(prompt: str, media: list[dict[str, Any]], text_type: str = "text") -> Any:
    return [{"role": "user", "content": [{"type": text_type, "text": prompt}, *media] if media else prompt}]


def _raw_input(prompt: str, shapes: list[Shape]) -> Any:
    words = prompt.split()
    if Shape.TOKENIZED in shapes:
        return [200 + zlib.crc32(word.encode()) % 800 for word in words]  # Ids that every vocabulary has.
    # Backwards, so that the two prompts of a list cannot hit each other.
    return [prompt, " ".join(reversed(words))] if Shape.LIST in shapes else prompt


def _media_parts(shapes: list[Shape]) -> list[dict[str, Any]]:
    parts: dict[Shape, dict[str, Any]] = {
        Shape.IMAGE: {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{_PNG}"}},
        Shape.AUDIO: {"type": "input_audio", "input_audio": {"data": _SILENCE, "format": "wav"}},
        # vLLM reads this media type as a list of frames, each in any image format.
        Shape.VIDEO: {"type": "video_url", "video_url": {"url": f"data:video/jpeg;base64,{_PNG},{_PNG}"}},
    }
    return [parts[shape] for shape in shapes if shape in parts]


def _wav(samples: bytes) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 1, _SAMPLES_PER_SECOND, 0, "NONE", ""))
        sound.writeframes(samples)
    return file.getvalue()


_SILENCE = base64.b64encode(_wav(b"\x80" * 2000)).decode()
