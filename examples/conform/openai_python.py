#!/usr/bin/env python3
"""An adapter for OpenAI's Python SDK: `tokenwire conform -- python openai_python.py`.

It reports only what the SDK gives, so that the results are the SDK's own.
"""

import json
import sys
from typing import Any

import openai

Answer = dict[str, Any]


def read_chat(client: openai.OpenAI, prompt: str, answer: Answer) -> None:
    calls: dict[int, dict[str, str]] = {}
    stream = client.chat.completions.create(
        model="m", messages=[{"role": "user", "content": prompt}], stream=True, stream_options={"include_usage": True}
    )
    for chunk in stream:
        if chunk.usage:
            answer["usage"] = chunk.usage.model_dump()
        for choice in chunk.choices:
            answer["text"] += choice.delta.content or ""
            answer["reasoning"] += getattr(choice.delta, "reasoning_content", None) or ""
            answer["finish"] = choice.finish_reason or answer["finish"]
            for piece in choice.delta.tool_calls or []:
                call = calls.setdefault(piece.index, {"name": "", "arguments": ""})
                if piece.function:
                    call["name"] += piece.function.name or ""
                    call["arguments"] += piece.function.arguments or ""
    answer["tool_calls"] = list(calls.values())


def read_response(client: openai.OpenAI, prompt: str, answer: Answer) -> None:
    for event in client.responses.create(model="m", input=prompt, stream=True):
        if event.type == "response.output_text.delta":
            answer["text"] += event.delta
        elif event.type == "response.reasoning_summary_text.delta":
            answer["reasoning"] += event.delta
        elif event.type == "response.output_item.done" and event.item.type == "function_call":
            answer["tool_calls"].append({"name": event.item.name, "arguments": event.item.arguments})
        elif event.type == "response.completed" or event.type == "response.incomplete":
            answer["finish"] = event.response.status
            answer["usage"] = event.response.usage and event.response.usage.model_dump()
        elif event.type == "response.failed":
            answer["error"] = str(event.response.error)
        elif event.type == "error":
            answer["error"] = event.message


def main() -> None:
    client = None
    for line in sys.stdin:
        job = json.loads(line)
        # One client serves all requests, so that its pool of connections is tested too.
        client = client or openai.OpenAI(base_url=job["base_url"], api_key="none", max_retries=0)
        answer: Answer = {"text": "", "finish": None, "error": None, "usage": None, "reasoning": "", "tool_calls": []}
        read = read_response if job["backend"] == "openai-responses" else read_chat
        try:
            read(client, job["prompt"], answer)
        except Exception as error:
            answer["error"] = repr(error)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
