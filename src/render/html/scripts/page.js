// Sets up the page's charts, and connects them with their controls and with each other.
/* global Plot, Pointer, part */
"use strict";

/** The narrowest view, as a share of the whole axis. Closer in, the stored digits run out. */
const NARROWEST_VIEW = 1e-8;
/** A moment is shown with its own length on each side, or with this many seconds if that is more. */
const LEAST_CONTEXT = 0.1;

document.documentElement.classList.add("scripted");
const plots = [...document.querySelectorAll("figure")].map((figure) => new Plot(figure, zoomTo));
const plotsOverTime = plots.filter((plot) => plot.isOverTime);

/**
 * Zooms a chart, and with a chart over time all the others too. Null shows the whole axis.
 * @param {Plot} plot
 * @param {Interval | null} x
 * @param {Interval | null} y
 */
function zoomTo(plot, x, y) {
  const { whole } = plot;
  const view = x && { min: Math.max(x.min, whole.min), max: Math.min(x.max, whole.max) };
  const isWhole = view?.min === whole.min && view.max === whole.max && !y;
  const isTooNarrow = view !== null && !(view.max - view.min > (whole.max - whole.min) * NARROWEST_VIEW);
  for (const each of plot.isOverTime ? plotsOverTime : [plot]) {
    if (!isTooNarrow) each.zoom = isWhole ? { x: null, y: null } : { x: view, y };
    each.update();
  }
}

/**
 * @param {Plot} plot
 * @param {Pointer} pointer
 * @param {KeyboardEvent} event
 */
function handleKey(plot, pointer, event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const factor = { "+": 0.5, "=": 0.5, "-": 2 }[event.key];
  if (factor !== undefined) {
    const { min, max } = plot.zoom.x ?? plot.whole;
    const centre = pointer.current?.point.x ?? (min + max) / 2;
    const half = ((max - min) * factor) / 2;
    const from = Math.max(plot.whole.min, Math.min(centre - half, plot.whole.max - 2 * half));
    zoomTo(plot, { min: from, max: from + 2 * half }, null);
  } else if (event.key === "Escape") {
    zoomTo(plot, null, null);
  } else if (!pointer.step(event.key)) {
    return;
  }
  event.preventDefault();
}

/** @param {Plot} plot */
function connectControls(plot) {
  const [area, pointer] = [part(plot.figure, "plot"), new Pointer(plot)];
  area.addEventListener("keydown", (event) => handleKey(plot, pointer, event));
  area.addEventListener("dblclick", () => zoomTo(plot, null, null));
  part(plot.figure, "reset").addEventListener("click", () => {
    area.focus({ preventScroll: true });
    zoomTo(plot, null, null);
  });
  for (const button of plot.figure.querySelectorAll("[data-series]")) {
    const series = plot.data.series[Number(button.getAttribute("data-series"))];
    button.addEventListener("click", () => {
      const wasHidden = plot.hidden.delete(series);
      if (!wasHidden) plot.hidden.add(series);
      button.setAttribute("aria-pressed", String(wasHidden));
      plot.update();
    });
  }
}

/**
 * Zooms the charts over time to the moment of a table's row, and goes to the first of them.
 * @param {Element} button
 */
function showMoment(button) {
  const [from, until] = ["data-from", "data-until"].map((name) => Number(button.getAttribute(name)));
  const context = Math.max(until - from, LEAST_CONTEXT);
  const [first] = plotsOverTime;
  zoomTo(first, { min: from - context, max: until + context }, null);
  first.figure.scrollIntoView();
  part(first.figure, "plot").focus({ preventScroll: true });
}

const runEnd = Math.max(...plotsOverTime.map((plot) => plot.whole.max));
plotsOverTime.forEach((plot) => (plot.whole = { min: 0, max: runEnd }));
plots.forEach(connectControls);
for (const button of document.querySelectorAll("[data-from]")) {
  button.toggleAttribute("hidden", plotsOverTime.length === 0);
  button.addEventListener("click", () => showMoment(button));
}
const paintAll = () => plots.forEach((plot) => plot.paint());
matchMedia("screen and (prefers-color-scheme: dark)").addEventListener("change", paintAll);
paintAll();
