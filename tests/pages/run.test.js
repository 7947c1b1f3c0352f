// The pages of `run`, `report` and `explain`, and the controls that all charts share.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join, resolve } from "node:path";
import { before, test } from "node:test";

import { checkEveryRule, figure, folder, hover, mock, onPage, pixelOf, read, tokenwire, tooltip, xRange } from "./support.js";

const TTFT = "Time to First Token";
const HOSTILE = `</script><img src=x onerror=alert(1)>"'<!--`;

/**
 * @param {string} name
 * @returns {any[]}
 */
function records(name) {
  return read(name).trim().split("\n").map((line) => JSON.parse(line));
}

/**
 * @param {any[]} all
 * @returns {any}
 */
function slowest(all) {
  return all.reduce((a, b) => (b.ttft_ns > a.ttft_ns ? b : a));
}

let stalledConsole = "";
before(async () => {
  const url = await mock("--step-ms 10 --pause-ms 900 --pause-every-ms 2000");
  const load = "--request-rate 20 --duration 3.5 --input-len 16 --output-len 20 --request-id-prefix job-";
  const files = "--records stall.jsonl --html stall.html --save-result --result-filename stall.json";
  stalledConsole = await tokenwire(`run --base-url ${url} ${load} ${files}`);
});

test("a stall is in the answer, in the finding, and marked on the charts", async () => {
  await checkEveryRule("stall.html");
  assert.match(stalledConsole, /Finding: pause/);
  await onPage("stall.html", {}, async (page) => {
    assert.match(await page.locator(".answer").innerText(), /the longest wait for a \w+ token was [\d.]+ m?s/);
    assert.match(await page.locator("article").innerText(), /Finding: Pauses/);
    const gaps = figure(page, "Gaps between tokens");
    await gaps.locator(".plot").focus();
    await page.keyboard.press("ArrowRight");
    const [worst, longest] = [await tooltip(gaps), Math.max(...records("stall.jsonl").flatMap((it) => it.itl_ns))];
    assert.deepEqual([worst.heading, worst["Gap (ms)"]], ["longest: the highest", (longest / 1e6).toFixed(2)]);
    assert.equal(await gaps.locator(".labels .strong").count(), 1);
  });
});

test("hovering and tapping show a request's own figures", async () => {
  const request = slowest(records("stall.jsonl"));
  const [x, y] = [request.start_ns / 1e9, request.ttft_ns / 1e6];
  const check = (/** @type {Record<string, string>} */ shown) => {
    assert.deepEqual([shown["TTFT (ms)"], shown["x-request-id"]], [y.toFixed(2), `job-${request.index}`]);
    assert.ok(Math.abs(Date.parse(shown["Time (UTC)"]) - (request.run_unix_ns + request.start_ns) / 1e6) < 2);
  };
  await onPage("stall.html", {}, async (page) => check(await hover(figure(page, TTFT), x, y)));
  await onPage("stall.html", { hasTouch: true, viewport: { width: 375, height: 700 } }, async (page) => {
    const chart = figure(page, TTFT);
    await page.touchscreen.tap(...(await pixelOf(chart, x, y)));
    check(await tooltip(chart));
    const box = await chart.locator(".tooltip").boundingBox();
    assert.ok(box.x >= 0 && box.x + box.width <= 375);
  });
});

test("the throughput chart's peak is the table's", async () => {
  await onPage("stall.html", {}, async (page) => {
    const drawn = await figure(page, "Throughput").locator("canvas").evaluate((canvas) =>
      window.Chart.getChart(canvas).data.datasets[0].data.map((point) => point.y));
    assert.equal(Math.max(...drawn), JSON.parse(read("stall.json")).max_output_tokens_per_s);
  });
});

test("a drag zooms every chart over time, and no other", async () => {
  await onPage("stall.html", {}, async (page) => {
    const [dragged, linked, other] = [TTFT, "Load", "Inter-token Latency"].map((title) => figure(page, title));
    const [whole, otherWhole] = [await xRange(linked), await xRange(other)];
    await page.mouse.move(...(await pixelOf(dragged, 1, 300)));
    await page.mouse.down();
    await page.mouse.move(...(await pixelOf(dragged, 2, 300)), { steps: 4 });
    await page.mouse.up();
    await linked.locator(".reset:enabled").waitFor();
    const [from, until] = await xRange(linked);
    assert.ok(Math.abs(from - 1) < 0.05 && Math.abs(until - 2) < 0.05, `${from} to ${until}`);
    assert.deepEqual(await xRange(other), otherWhole);
    await linked.locator(".reset").click();
    assert.deepEqual(await xRange(dragged), whole);
  });
});

test("the keyboard reaches every control, hides a line and zooms", async () => {
  await onPage("stall.html", {}, async (page) => {
    const controls = await page.locator("button:visible:enabled, summary, .plot").count();
    for (let presses = 0; presses < controls; presses++) {
      await page.keyboard.press("Tab");
      await page.evaluate(() => document.activeElement.setAttribute("data-reached", ""));
    }
    assert.equal(await page.locator("[data-reached]").count(), controls);
    const gaps = figure(page, "Gaps between tokens");
    await gaps.getByRole("button", { name: "longest" }).press("Enter");
    assert.equal(await gaps.locator("canvas").evaluate((canvas) => window.Chart.getChart(canvas).isDatasetVisible(1)), false);
    const [, end] = await xRange(gaps);
    await gaps.locator(".plot").press("+");
    const [from, until] = await xRange(figure(page, "Load"));
    assert.ok(Math.abs((until - from) / end - 0.5) < 0.01);
    await page.keyboard.press("Escape");
    assert.deepEqual(await xRange(gaps), [0, end]);
  });
});

test("a report from the records gives the run's own page", async () => {
  await tokenwire("report stall.jsonl --html again.html");
  assert.equal(read("again.html"), read("stall.html"));
});

test("a finding of explain leads to its moment and to its requests", async () => {
  await tokenwire("explain stall.jsonl --html explain.html --json explain.json");
  await checkEveryRule("explain.html");
  const [moment] = JSON.parse(read("explain.json")).findings[0].moments;
  const middle = moment.at_s * 1e9 + moment.duration_ms * 5e5;
  const during = records("stall.jsonl").filter((it) => it.start_ns + it.ttft_ns < middle && it.end_ns > middle);
  await onPage("explain.html", {}, async (page) => {
    const row = page.locator("article tbody tr").first();
    const [time, , , , generating] = await row.locator("td").allTextContents();
    assert.ok(Math.abs(Date.parse(time) - moment.unix_ns / 1e6) < 2);
    assert.ok(during.some((it) => generating.split(/[, ]/).includes(`job-${it.index}`)), generating);
    await row.getByRole("button").click();
    const timeline = figure(page, "Streams over time");
    const [from, until] = await xRange(timeline);
    assert.ok(from < moment.at_s && until > middle / 1e9 && until - from < 3.1 * (moment.duration_ms / 1e3));
    assert.match(await timeline.locator(".labels").innerText(), /1\. Pauses/);
  });
});

test("the pages of a real server's records keep the rules", async () => {
  for (const command of ["explain", "report"]) {
    await tokenwire(`${command} --html real.html`, resolve("tests/steps/chunked-prefill.jsonl"));
    await checkEveryRule("real.html");
  }
});

test("failures come first, by cause, and each has a mark", async () => {
  const url = await mock("--ttft-ms 5 --itl-ms 1 --fault status-500:0.3 truncate:0.2");
  await tokenwire(`run --base-url ${url} --num-prompts 60 --max-concurrency 4 --input-len 8 --output-len 8 --records broken.jsonl --html broken.html`);
  await checkEveryRule("broken.html");
  const refused = records("broken.jsonl").filter((it) => it.error?.status === 500);
  await onPage("broken.html", {}, async (page) => {
    assert.match(await page.locator(".answer.bad").innerText(), /^✕\s*\d+ of 60 requests failed, mostly with/);
    assert.match(await page.locator("article.bad").first().innerText(), new RegExp(`status 500\\s+${refused.length}\\s`));
    const shown = await hover(figure(page, "Each request"), refused[0].end_ns / 1e9, refused[0].index);
    assert.deepEqual([shown.heading, shown.Failure], ["failed: failed here", "status 500"]);
  });
});

test("a long run's page is small, keeps its worst request, and says what it left out", async () => {
  const [{ run, ...first }] = records("stall.jsonl");
  const line = (_, index) => {
    const [start, ttft] = [index * 1e8, index === 31_337 ? 5e9 : 2e7 + (index % 97) * 1e4];
    const rest = first.e2el_ns - first.ttft_ns;
    const times = { due_ns: start, start_ns: start, ttft_ns: ttft, e2el_ns: ttft + rest, end_ns: start + ttft + rest };
    return JSON.stringify({ ...first, index, sample: index, ...times, run: index ? undefined : { ...run, requests: 40_000 } });
  };
  writeFileSync(join(folder, "long.jsonl"), `${Array.from({ length: 40_000 }, line).join("\n")}\n`);
  for (const command of ["explain", "report"]) {
    await tokenwire(`${command} long.jsonl --html long.html`);
    await checkEveryRule("long.html");
    assert.ok(read("long.html").includes("job-31337") && /of the 40000 (requests|streams)/.test(read("long.html")));
  }
  await onPage("long.html", {}, async (page) => {
    assert.equal((await hover(figure(page, TTFT), 3133.7, 5000))["x-request-id"], "job-31337");
  });
});

test("a server's metrics are drawn, and its words and the user's stay text", async (context) => {
  let served = 0;
  const server = createServer((request, reply) => {
    if (request.url === "/metrics") {
      reply.end("vllm:num_requests_waiting 7\nvllm:num_requests_running 2\nvllm:kv_cache_usage_perc 0.5\n");
    } else if (served++ % 3 === 2) {
      reply.writeHead(500).end(JSON.stringify({ error: { message: HOSTILE } }));
    } else {
      reply.writeHead(200, { "content-type": "text/event-stream" });
      reply.end('data: {"choices":[{"text":"a","finish_reason":"length"}]}\n\ndata: [DONE]\n\n');
    }
  });
  await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
  context.after(() => server.close());
  const flags = `--port ${server.address().port} --model m --request-rate 10 --duration 2 --input-len 8 --output-len 1`;
  await tokenwire(`run ${flags} --server-metrics --records text.jsonl --html text.html`, "--label", HOSTILE, "--request-id-prefix", HOSTILE);
  await checkEveryRule("text.html");
  const request = slowest(records("text.jsonl").filter((it) => it.ok));
  await onPage("text.html", {}, async (page) => {
    assert.ok((await page.locator("article.bad").innerText()).includes(HOSTILE));
    const shown = await hover(figure(page, TTFT), request.start_ns / 1e9, request.ttft_ns / 1e6);
    assert.equal(shown["x-request-id"], HOSTILE + request.index);
    assert.equal(await page.locator("img").count(), 0);
    const at = records("text.jsonl").flatMap((it) => it.server_samples ?? []).find((it) => it.phase === "during").at_ns / 1e9;
    assert.equal((await hover(figure(page, "Load"), at, 7)).Requests, "7.00");
    assert.equal((await hover(figure(page, "The server's KV cache"), at, 50))["In use (%)"], "50.00");
  });
});
