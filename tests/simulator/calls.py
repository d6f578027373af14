"""Requests for the simulator's tests, and ways to read what comes back."""

import json

import requests
from prometheus_client.parser import text_string_to_metric_families

KEY = "simulator-key"
CHAT, COMPLETIONS, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"
EMBEDDINGS, RERANK = "/v1/embeddings", "/v1/rerank"
GENERATION = [CHAT, COMPLETIONS, RESPONSES, MESSAGES]
# Two whole blocks and a part of a third, with or without the chat template.
LONG = " word" * 40


def bodies(text):
    messages = [{"role": "user", "content": text}]
    return {
        CHAT: {"model": "sim-chat", "messages": messages, "max_tokens": 3},
        COMPLETIONS: {"model": "sim-chat", "prompt": text, "max_tokens": 3},
        RESPONSES: {"model": "sim-chat", "input": text, "max_output_tokens": 3},
        MESSAGES: {"model": "sim-chat", "messages": messages, "max_tokens": 3},
        EMBEDDINGS: {"model": "sim-embed", "input": text},
        RERANK: {"model": "sim-embed", "query": text, "documents": ["one"]},
    }


def events(stream):
    return [json.loads(line[6:]) for line in stream.splitlines() if line.startswith("data: {")]


def samples(sim, name):
    families = text_string_to_metric_families(requests.get(f"{sim.url}/metrics", timeout=30).text)
    return [sample for family in families for sample in family.samples if sample.name == f"vllm:{name}"]


def metric(sim, name):
    return sum(sample.value for sample in samples(sim, name))
