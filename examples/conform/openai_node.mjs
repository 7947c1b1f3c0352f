// An adapter for OpenAI's Node SDK: `tokenwire conform -- node openai_node.mjs`.
// It reports only what the SDK gives, so that the results are the SDK's own.

import { createInterface } from "node:readline";
import OpenAI from "openai";

/**
 * @typedef {object} Answer
 * @property {string} text
 * @property {string | null} finish
 * @property {string | null} error
 * @property {OpenAI.CompletionUsage | null} usage
 * @property {string} reasoning
 * @property {{ name: string, arguments: string }[]} tool_calls
 */

/**
 * @param {OpenAI} client
 * @param {string} prompt
 * @param {Answer} answer
 */
async function readChat(client, prompt, answer) {
  const stream = await client.chat.completions.create({
    model: "m",
    messages: [{ role: "user", content: prompt }],
    stream: true,
    stream_options: { include_usage: true },
  });
  for await (const chunk of stream) {
    answer.usage = chunk.usage ?? answer.usage;
    for (const { delta, finish_reason } of chunk.choices) {
      answer.text += delta.content ?? "";
      answer.reasoning += "reasoning_content" in delta ? delta.reasoning_content : "";
      answer.finish = finish_reason ?? answer.finish;
      for (const piece of delta.tool_calls ?? []) {
        const call = (answer.tool_calls[piece.index] ??= { name: "", arguments: "" });
        call.name += piece.function?.name ?? "";
        call.arguments += piece.function?.arguments ?? "";
      }
    }
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const job = JSON.parse(line);
  const client = new OpenAI({ baseURL: job.base_url, apiKey: "none", maxRetries: 0 });
  /** @type {Answer} */
  const answer = { text: "", finish: null, error: null, usage: null, reasoning: "", tool_calls: [] };
  try {
    await readChat(client, job.prompt, answer);
  } catch (error) {
    answer.error = String(error);
  }
  console.log(JSON.stringify(answer));
}
