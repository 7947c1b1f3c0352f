// Runs the tokenwire binary against its own mock, and opens the pages that it writes in headless Chromium.

import assert from "node:assert/strict";
import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after } from "node:test";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";

import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {import("playwright-core").Locator} Locator */

const BINARY = resolve(process.env.TOKENWIRE ?? "target/debug/tokenwire");
const DEADLINE_MS = 120_000;

export const folder = mkdtempSync(join(tmpdir(), "tokenwire-pages-"));
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
});
/** @type {import("node:child_process").ChildProcess[]} */
const mocks = [];
after(async () => {
  mocks.forEach((mock) => mock.kill());
  await browser.close();
  rmSync(folder, { recursive: true });
});

/**
 * Starts a mock server, and returns its URL.
 * @param {string} flags
 * @returns {Promise<string>}
 */
export async function mock(flags) {
  const child = spawn(BINARY, ["mock", "--port", "0", ...flags.split(" ")]);
  mocks.push(child);
  const [line] = await once(child.stdout, "data", { signal: AbortSignal.timeout(DEADLINE_MS) });
  return String(line).match(/http:\S+/)[0];
}

/**
 * Runs tokenwire in `folder`, and returns its standard output.
 * @param {string} words are split at spaces.
 * @param {string[]} whole are passed as they are.
 * @returns {Promise<string>}
 */
export async function tokenwire(words, ...whole) {
  const options = { cwd: folder, timeout: DEADLINE_MS };
  return (await promisify(execFile)(BINARY, [...words.split(" "), ...whole], options)).stdout;
}

/**
 * @param {string} name
 * @returns {string}
 */
export function read(name) {
  return readFileSync(join(folder, name), "utf8");
}

/**
 * Opens a page and runs `check` on it. Any error, dialog or request for another file fails the test.
 * @param {string} name
 * @param {import("playwright-core").BrowserContextOptions} options
 * @param {(page: Page) => Promise<void>} check
 */
export async function onPage(name, options, check) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, ...options });
  const url = pathToFileURL(join(folder, name)).href;
  /** @type {string[]} */
  const faults = [];
  page.on("console", (message) => faults.push(`console: ${message.text()}`));
  page.on("pageerror", (error) => faults.push(`error: ${error.stack}`));
  page.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`));
  page.on("request", (request) => request.url() === url || faults.push(`request: ${request.url()}`));
  try {
    await page.goto(url);
    await check(page);
  } finally {
    await page.close();
    assert.deepEqual(faults, []);
  }
}

/**
 * The first chart with this title.
 * @param {Page} page
 * @param {string} title
 * @returns {Locator}
 */
export function figure(page, title) {
  return page.locator("figure", { has: page.getByRole("heading", { name: title, exact: true }) }).first();
}

/**
 * The range of a chart's x axis, as Chart.js has drawn it.
 * @param {Locator} chart
 * @returns {Promise<[number, number]>}
 */
export function xRange(chart) {
  return chart.locator("canvas").evaluate((canvas) => {
    const { min, max } = window.Chart.getChart(canvas).scales.x;
    return [min, max];
  });
}

/**
 * Scrolls to a chart, and returns where on the screen its axes put these values.
 * @param {Locator} chart
 * @param {number} x
 * @param {number} y
 * @returns {Promise<[number, number]>}
 */
export function pixelOf(chart, x, y) {
  return chart.locator("canvas").evaluate((canvas, [x, y]) => {
    canvas.scrollIntoView({ block: "center" });
    const [{ scales }, { left, top }] = [window.Chart.getChart(canvas), canvas.getBoundingClientRect()];
    return [left + scales.x.getPixelForValue(x), top + scales.y.getPixelForValue(y)];
  }, [x, y]);
}

/**
 * The lines of a chart's tooltip by their names, and its heading under `heading`.
 * @param {Locator} chart
 * @returns {Promise<Record<string, string>>}
 */
export async function tooltip(chart) {
  const box = chart.locator(".tooltip");
  assert.ok(await box.isVisible(), "no tooltip shows");
  const [names, values, [heading]] = await Promise.all([".name", ".value", "b"].map((it) => box.locator(it).allTextContents()));
  return { heading, ...Object.fromEntries(names.map((name, nth) => [name, values[nth]])) };
}

/**
 * Moves the mouse to these values, and returns the tooltip.
 * @param {Locator} chart
 * @param {number} x
 * @param {number} y
 * @returns {Promise<Record<string, string>>}
 */
export async function hover(chart, x, y) {
  await chart.page().mouse.move(...(await pixelOf(chart, x, y)));
  return tooltip(chart);
}

/**
 * Lists whatever on the page is clipped or overlaps. It runs inside the page.
 * @returns {string[]}
 */
export function layoutFaults() {
  const faults = [];
  const { clientWidth } = document.documentElement;
  const overlap = (a, b) => a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 1 && b.top < a.bottom - 1;
  for (const element of document.querySelectorAll("html, body *:not(svg *)")) {
    const box = element.getBoundingClientRect();
    const isTooWide = element.clientWidth > 0 && element.scrollWidth > element.clientWidth + 1;
    if (box.width > 0 && (isTooWide || box.left < 0 || box.right > clientWidth + 1)) {
      faults.push(`clipped: ${element.outerHTML.slice(0, 120)}`);
    }
  }
  for (const chart of document.querySelectorAll("figure")) {
    const canvas = chart.querySelector("canvas");
    const [frame, { scales, ctx }] = [canvas.getBoundingClientRect(), window.Chart.getChart(canvas)];
    const ticks = Object.values(scales).flatMap((scale) => scale.getLabelItems()).map(({ label, font, options }) => {
      ctx.font = font.string;
      const { width } = ctx.measureText(label);
      const [x, y] = [frame.left + options.translation[0], frame.top + options.translation[1]];
      const left = x - { left: 0, center: width / 2, right: width }[options.textAlign];
      const top = options.textAlign === "center" ? y : y - font.size / 2;
      return { text: label, left, right: left + width, top, bottom: top + font.size };
    });
    const labels = [...chart.querySelectorAll(".labels span")];
    const texts = [...ticks, ...labels.map((it) => ({ text: it.textContent, ...it.getBoundingClientRect().toJSON() }))];
    if (ticks.length < 3) faults.push(`no axes: ${chart.querySelector("h3").textContent}`);
    texts.forEach((it, nth) => {
      const isInside = it.left >= frame.left - 1 && it.right <= frame.right + 1 && it.top >= frame.top - 1 && it.bottom <= frame.bottom + 1;
      if (!isInside) faults.push(`clipped in a chart: ${it.text}`);
      texts.slice(0, nth).filter((other) => overlap(it, other)).forEach((other) => faults.push(`overlap: ${it.text}, ${other.text}`));
    });
  }
  return faults;
}

/**
 * Checks what every page must keep to: its size, its words, its layout, and that it works without scripts.
 * @param {string} name
 */
export async function checkEveryRule(name) {
  assert.ok(Buffer.byteLength(read(name)) < 2_000_000);
  for (const [width, colorScheme] of [[375, "dark"], [375, "light"], [768, "light"], [1920, "dark"]]) {
    await onPage(name, { viewport: { width, height: 900 }, colorScheme }, async (page) => {
      assert.deepEqual(await page.evaluate(layoutFaults), [], `${name} at ${width} px`);
      const labels = await page.locator("th, dt, h2, h3, .axis, .flag, td:first-child").allTextContents();
      assert.deepEqual(labels.filter((label) => /[a-z0-9]_[a-z]/.test(label)), []);
    });
  }
  await onPage(name, { javaScriptEnabled: false }, async (page) => {
    assert.match(await page.locator("h1 + .answer").innerText(), /\w.*\.$/s);
    assert.ok(await page.getByText("Verdict:").first().isVisible());
    assert.ok(await page.locator("td").first().isVisible());
    assert.equal(await page.locator("button:visible, figure:visible").count(), 0);
  });
}
