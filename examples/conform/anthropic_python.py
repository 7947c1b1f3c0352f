#!/usr/bin/env python3
"""An adapter for Anthropic's Python SDK: `tokenwire conform --backend anthropic -- python anthropic_python.py`.

It reports only what the SDK gives, so that the results are the SDK's own.
"""

import json
import sys
from typing import Any

import anthropic

Answer = dict[str, Any]


def read_message(client: anthropic.Anthropic, prompt: str, answer: Answer) -> None:
    with client.messages.stream(model="m", max_tokens=4096, messages=[{"role": "user", "content": prompt}]) as stream:
        message = stream.get_final_message()
    answer["finish"], answer["usage"] = message.stop_reason, message.usage.model_dump()
    for block in message.content:
        if block.type == "text":
            answer["text"] += block.text
        elif block.type == "thinking":
            answer["reasoning"] += block.thinking
        elif block.type == "tool_use":
            answer["tool_calls"].append({"name": block.name, "arguments": block.input})


def main() -> None:
    client = None
    for line in sys.stdin:
        job = json.loads(line)
        # The SDK adds the version to its URL itself. One client serves all requests, so that its pool is tested too.
        origin = job["base_url"].removesuffix("/v1")
        client = client or anthropic.Anthropic(base_url=origin, api_key="none", max_retries=0)
        answer: Answer = {"text": "", "finish": None, "error": None, "usage": None, "reasoning": "", "tool_calls": []}
        try:
            read_message(client, job["prompt"], answer)
        except Exception as error:
            answer["error"] = repr(error)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
