// Turns numbers into the words of axes and tooltips.
/* exported tickText, tooltipLines */
"use strict";

/**
 * A number as the tables show it: with two decimals, or with four if it lies below 1.
 * @param {number} value
 * @returns {string}
 */
function amount(value) {
  return value.toFixed(value !== 0 && Math.abs(value) < 1 ? 4 : 2);
}

/**
 * @param {number} nines
 * @returns {string}
 */
function percentileText(nines) {
  const decimals = Math.max(0, Math.ceil(nines - 1e-9) - 1);
  return `P${Number((100 - 100 * 10 ** -nines).toFixed(decimals))}`;
}

/**
 * A short label for an axis, such as 2.5M.
 * @param {AxisData} axis
 * @param {number} value
 * @param {number} largest is the axis's largest label, which sets the suffix of all.
 * @returns {string}
 */
function tickText(axis, value, largest) {
  if (axis.scale === "nines") return percentileText(value);
  const size = axis.scale === "run_time" || value === 0 ? 0 : largest;
  const [divisor, suffix] = size >= 1e6 ? [1e6, "M"] : size >= 1e4 ? [1e3, "k"] : [1, ""];
  return `${Number((value / divisor).toPrecision(10))}${suffix}`;
}

/**
 * @param {AxisData} axis
 * @param {number} value
 * @returns {string}
 */
function valueText(axis, value) {
  if (axis.scale === "nines") return percentileText(value);
  if (axis.scale === "run_time") return value.toFixed(3);
  return axis.scale === "count" && Number.isInteger(value) ? String(value) : amount(value);
}

/**
 * The names and values in a point's tooltip.
 * @param {ChartData} data
 * @param {Placed} placed
 * @returns {[string, string][]}
 */
function tooltipLines({ x, y }, { series, point }) {
  /** @type {[string, string][]} */
  const lines = [];
  if (series.look !== "bands") lines.push([y.title, valueText(y, point.y)]);
  lines.push([x.title, valueText(x, point.x)]);
  if (x.start_unix_ms !== undefined) {
    const time = new Date(x.start_unix_ms + point.x * 1000);
    if (!Number.isNaN(time.getTime())) lines.push(["Time (UTC)", time.toISOString()]);
    if (point.until !== undefined) lines.push(["Lasts (ms)", amount((point.until - point.x) * 1000)]);
  } else if (point.until !== undefined) {
    lines.push(["Up to", valueText(x, point.until)]);
  }
  const isNew = (/** @type {[string, string]} */ [name]) => lines.every(([shown]) => shown !== name);
  return [...lines, ...(point.details ?? []).filter(isNew)];
}
