// The pages of `chart`, `sweep`, `capacity`, `rounds` and `compare`.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { checkEveryRule, figure, folder, hover, mock, onPage, read, tokenwire, tooltip } from "./support.js";

const MAIN_CHART = "Throughput against speed per user";

/**
 * Writes the results of twelve configurations. Each is slower alone than the one before, but batches better.
 * @returns {string} their file names.
 */
function twelveConfigurations() {
  return Array.from({ length: 12 }, (_, nth) => {
    const results = [1, 8, 32, 128].map((users) => {
      const tpot = 5 + nth + users / (1 + nth) ** 1.5;
      const figures = { median_tpot_ms: tpot, p99_tpot_ms: tpot, median_ttft_ms: users, p99_ttft_ms: users };
      const counts = { completed: 1000, failed: 0, total_input_tokens: 64_000, total_output_tokens: 64_000, duration: 10 };
      return JSON.stringify({ max_concurrency: users, request_rate: "inf", output_throughput: (users * 1000) / tpot, ...counts, ...figures });
    });
    writeFileSync(join(folder, `config-${nth}.json`), results.join("\n"));
    return `config-${nth}.json`;
  }).join(" ");
}

test("a chart marks its choice and its misses, and tells twelve lines apart", async () => {
  await tokenwire(`chart ${twelveConfigurations()} --goodput ttft:64 --html chart.html --json chart.json --svg chart.svg`);
  await checkEveryRule("chart.html");
  const { leader, points } = JSON.parse(read("chart.json"));
  const pointOf = (/** @type {number} */ users) => points.find((it) => it.label === leader && it.max_concurrency === users);
  await onPage("chart.html", {}, async (page) => {
    const chart = figure(page, MAIN_CHART);
    const shownAt = (point) => hover(chart, point.output_throughput_per_user, point.output_throughput);
    const [best, missed] = [await shownAt(pointOf(32)), await shownAt(pointOf(128))];
    assert.match(best.heading, new RegExp(`^${leader}: the (choice|leader so far)$`));
    assert.deepEqual([best.Concurrency, best["Output tokens/s"]], ["32", pointOf(32).output_throughput.toFixed(2)]);
    assert.equal(missed.heading, `${leader}: misses the limits`);
    assert.equal(await chart.locator(".labels .strong").innerText(), leader);
    const lines = await chart.locator("canvas").evaluate((canvas) => window.Chart.getChart(canvas).data.datasets.slice(0, 12));
    assert.equal(new Set(lines.map((it) => it.borderColor)).size, 12);
    assert.equal(new Set(lines.map((it) => String([it.borderDash, it.pointStyle[0], it.pointRotation[0]]))).size, 12);
    assert.notEqual(lines[0].pointBackgroundColor[0], lines[0].pointBackgroundColor[3]);
    await chart.getByRole("button", { name: leader, exact: true }).click();
    assert.ok(!(await shownAt(pointOf(8))).heading.startsWith(`${leader}:`));
    assert.equal(await chart.locator(".labels .strong").count(), 0);
    const isXml = (/** @type {string} */ svg) => !new DOMParser().parseFromString(svg, "image/svg+xml").querySelector("parsererror");
    assert.ok(await page.evaluate(isXml, read("chart.svg").replaceAll(/ style="[^"]*"/g, "")));
  });
});

test("a chart without limits says who leads at which speed", async () => {
  await tokenwire(`chart ${twelveConfigurations()} --html leaders.html`);
  await checkEveryRule("leaders.html");
  await onPage("leaders.html", {}, async (page) => {
    assert.match(await page.locator(".answer").innerText(), /leads from [\d.]+ to [\d.]+ tokens\/s per user.*config-0 from/);
  });
});

test("a sweep marks its knee", async () => {
  const url = await mock("--ttft-ms 60 --itl-ms 20 --slots 4");
  const lists = "--max-concurrency 1,2,4,16 --num-prompts 4,8,16,48 --paired";
  await tokenwire(`sweep --base-url ${url} ${lists} --input-len 8 --output-len 4 --gpus 1 --gpu-hour-price 2 --html sweep.html`);
  await checkEveryRule("sweep.html");
  await onPage("sweep.html", {}, async (page) => {
    assert.match(await page.locator(".answer").innerText(), /The knee is at .*concurrency 4/);
    assert.match(await page.locator("figure .labels .strong").first().innerText(), /^knee: 4/);
    assert.match(await page.locator("tr.chosen").innerText(), /^★\s*4\s/);
  });
});

test("a sweep draws and names a rate of inf", async () => {
  const url = await mock("--ttft-ms 20 --itl-ms 5");
  await tokenwire(`sweep --base-url ${url} --request-rate 10,20,inf --num-prompts 8 --input-len 8 --output-len 4 --html rates.html`);
  await onPage("rates.html", {}, async (page) => {
    assert.doesNotMatch(await page.locator("table").innerText(), /n\/a/);
    for (const chart of await page.locator("figure").all()) {
      await chart.locator(".plot").press("ArrowRight");
      await page.keyboard.press("End");
      assert.equal((await tooltip(chart))["Rate (requests/s)"], "inf");
    }
  });
});

test("a capacity search says which limit each trial missed, and by how much", async () => {
  const url = await mock("--ttft-ms 100 --itl-ms 100 --slots 2");
  const goal = "--search concurrency --goodput ttft:220 tpot:900 --num-prompts 12";
  await tokenwire(`capacity --base-url ${url} ${goal} --input-len 8 --output-len 3 --html capacity.html --result-filename capacity.json`);
  await checkEveryRule("capacity.html");
  const missed = JSON.parse(read("capacity.json")).trials.filter((trial) => trial.outcome === "missed");
  assert.ok(missed.length > 0 && missed.every(({ misses: [first] }) => first.cause === "ttft" && first.largest_excess_ms > 0));
  await onPage("capacity.html", {}, async (page) => {
    assert.match(await page.locator(".answer").innerText(), /broke the limit of TTFT 220 ms/);
    const rows = page.locator("tr", { hasText: /TTFT 220 ms.*\d+ of \d+.*over by a median of/ });
    assert.ok((await rows.count()) >= missed.length);
  });
});

test("the pages of rounds and of a comparison keep the rules", async () => {
  const [fast, slow] = [await mock("--ttft-ms 10 --itl-ms 2"), await mock("--ttft-ms 400 --itl-ms 2")];
  await tokenwire(`rounds --base-url ${fast} --rounds 2 --concurrent 2 --output-len 4 --html rounds.html`);
  await checkEveryRule("rounds.html");
  for (const [name, url] of [["a", fast], ["b", slow]]) {
    await tokenwire(`run --base-url ${url} --num-prompts 40 --max-concurrency 10 --input-len 8 --output-len 4 --records ${name}.jsonl`);
  }
  await tokenwire("compare a.jsonl b.jsonl --html compare.html");
  await checkEveryRule("compare.html");
  await onPage("compare.html", {}, async (page) => {
    assert.match(await page.locator(".answer.bad").innerText(), /B is worse in \d+ figures/);
  });
});
