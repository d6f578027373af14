"""The fence inside a prompt: media, embeddings and tools."""

import re
from typing import Any

from gateway.contract import Shape
from gateway.policy.errors import bad_field
from gateway.policy.tools import fence_tools
from gateway.routes import REFUSED

_URL_FIELDS = frozenset({"image_url", "audio_url", "video_url", "file_url", "url"})
_TENSOR_FIELDS = ("image_embeds", "audio_embeds", "video_embeds", "prompt_embeds", "image_pil")

#: The types and the keys that make a part a medium. A server that takes a file reads its pages as images.
_MEDIA_KEYS = {
    "image_url": Shape.IMAGE,
    "file_url": Shape.IMAGE,
    "audio_url": Shape.AUDIO,
    "input_audio": Shape.AUDIO,
    "video_url": Shape.VIDEO,
}
_MEDIA_TYPES = {
    **_MEDIA_KEYS,
    **dict.fromkeys(("image", "input_image", "file", "input_file", "document"), Shape.IMAGE),
    "audio": Shape.AUDIO,
    **dict.fromkeys(("video", "input_video"), Shape.VIDEO),
}

#: A tool call's arguments are the caller's own JSON, in which `url` or `uuid` mean nothing to the server.
#: Annotations are citations from an earlier reply.
_OPAQUE_FIELDS = frozenset({"tool_calls", "input", "arguments", "input_schema", "annotations", "citations"})

# Stricter than any URL parser, so that the server's cannot find another host in what this one accepts.
_WEB_URL = re.compile(r"https?://([A-Za-z0-9.-]+(?::[0-9]{1,5})?)(?:[/?][^\s\\]*)?")


class Content:
    """Checks content parts wherever they are nested, since vLLM finds media by a part's keys as well as its type."""

    __slots__ = ("_hosts", "dropped", "media", "media_bytes", "shapes", "tools")

    def __init__(self, media_hosts: list[str]) -> None:
        self._hosts = media_hosts
        self.media = 0
        self.media_bytes = 0
        #: The kinds of media found.
        self.shapes: tuple[Shape, ...] = ()
        #: The tools that messages define.
        self.tools: list[dict[str, Any]] = []
        #: The names of what was taken out.
        self.dropped: set[str] = set()

    def fence(self, value: Any) -> None:
        if type(value) is list:
            for item in value:
                self.fence(item)
        elif type(value) is dict:
            self._fence_part(value)

    def _fence_part(self, part: dict[str, Any]) -> None:
        # A media id is the key of caches that the salt does not cover. Without one, the server hashes the content.
        if part.pop("uuid", None):
            self.dropped.add("uuid")
        for name, value in part.items():
            if name in _TENSOR_FIELDS or (name == "type" and value in _TENSOR_FIELDS):
                raise bad_field(value if name == "type" else name, f"is refused: it {REFUSED['prompt_embeds']}.")
            if name in _MEDIA_KEYS and value is not None:
                self._found(_MEDIA_KEYS[name])
            if name in _URL_FIELDS:
                self._fence_url(name, value)
            elif type(value) is str:
                if name == "data":
                    self._count(value)
                elif name == "type" and value in _MEDIA_TYPES:
                    self._found(_MEDIA_TYPES[value])
                elif name == "type" and value == "item_reference":
                    raise bad_field(value, f"is refused: it {REFUSED['previous_response_id']}.")
            elif name == "tools":
                self.dropped.update(fence_tools(value))
                self.tools += value or ()
            elif name not in _OPAQUE_FIELDS:
                if name == "definition" and type(value) is dict:  # Of a `tool_addition` block on the messages route.
                    self.tools.append(value)
                self.fence(value)

    def _fence_url(self, name: str, value: Any) -> None:
        url = value.get("url") if type(value) is dict else value
        if url is None:
            return
        if type(url) is not str:
            raise bad_field(name, "must be a URL.")
        if not url.startswith("data:"):
            match = _WEB_URL.fullmatch(url)
            if match is None or match[1].lower() not in map(str.lower, self._hosts):
                hosts = f", or a URL on {', '.join(self._hosts)}" if self._hosts else ""
                raise bad_field(name, f"is refused: the server would fetch it. Send a data: URL{hosts}.")
        self._count(url)

    def _found(self, shape: Shape) -> None:
        if shape not in self.shapes:
            self.shapes += (shape,)

    def _count(self, media: str) -> None:
        self.media += 1
        self.media_bytes += len(media)
