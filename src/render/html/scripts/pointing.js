// Shows the figures of the point under the mouse, under a finger, or picked with the arrow keys.
/* global part, tooltipLines */
/* exported Pointer */
"use strict";

/** A band counts as this many pixels further away than it is, so that the points on it can be reached. */
const BAND_HANDICAP = 25;
const TOOLTIP_DISTANCE = 14;

class Pointer {
  /** @param {Plot} plot */
  constructor(plot) {
    this.plot = plot;
    this.area = part(plot.figure, "plot");
    /** @type {Placed | undefined} */
    this.current = undefined;
    const follow = (/** @type {PointerEvent} */ event) => {
      const { left, top } = this.area.getBoundingClientRect();
      const isDragging = event.type === "pointermove" && event.buttons !== 0;
      if (!isDragging) this.showNearest(event.clientX - left, event.clientY - top);
    };
    this.area.addEventListener("pointermove", follow);
    this.area.addEventListener("pointerdown", follow);
    // A finger leaves as soon as it is lifted, so its tooltip stays until something else is tapped.
    this.area.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && this.show(undefined));
    this.area.addEventListener("blur", () => this.show(undefined));
    plot.onMoved = () => this.show(plot.inView.find((it) => it.point === this.current?.point));
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  showNearest(x, y) {
    const along = (/** @type {Placed} */ it) => Math.min(Math.max(x, it.left), it.right);
    const distance = (/** @type {Placed} */ it) =>
      Math.hypot(x - along(it), it.series.look === "bands" ? BAND_HANDICAP : y - it.top);
    const candidates = this.plot.inView.filter((it) => it.series.look !== "guide" && it.series.look !== "ticks");
    const nearest = candidates.reduce((best, it) => (distance(it) < distance(best) ? it : best), candidates[0]);
    this.show(nearest, nearest && along(nearest));
  }

  /**
   * Moves to the next or previous point of the series, or to the nearest point of another series.
   * @param {string} key
   * @returns {boolean} whether the key has a meaning here.
   */
  step(key) {
    const along = { ArrowLeft: -1, ArrowRight: 1, PageUp: -20, PageDown: 20, Home: -Infinity, End: Infinity }[key];
    const across = { ArrowUp: -1, ArrowDown: 1 }[key];
    const { inView } = this.plot;
    if ((along ?? across) === undefined || inView.length === 0) return false;
    const { current } = this;
    if (!current) {
      this.show(inView.find((it) => it.point.flag?.marker === "chosen") ?? inView[0]);
      return true;
    }
    const all = [...new Set(inView.map((it) => it.series))];
    const series = all.at((all.indexOf(current.series) + (across ?? 0)) % all.length);
    const points = inView.filter((it) => it.series === series).sort((a, b) => a.point.x - b.point.x);
    const distance = (/** @type {Placed} */ it) => Math.abs(it.left - current.left);
    this.show(along === undefined
      ? points.reduce((best, it) => (distance(it) < distance(best) ? it : best))
      : points[Math.min(Math.max(points.indexOf(current) + along, 0), points.length - 1)]);
    return true;
  }

  /**
   * @param {Placed | undefined} placed
   * @param {number} [x] where on a span or a band to point.
   */
  show(placed, x = placed?.left ?? 0) {
    const [tooltip, focus] = ["tooltip", "focus"].map((name) => part(this.area, name));
    this.current = placed;
    tooltip.hidden = focus.hidden = !placed;
    if (!placed) return;
    // Texts come from users and servers, so they are only ever set as text.
    const element = (/** @type {string} */ tag, /** @type {string} */ text, className = "") =>
      Object.assign(document.createElement(tag), { textContent: text, className });
    const titles = [placed.series.name, placed.point.flag?.meaning].filter(Boolean).join(": ");
    const lines = tooltipLines(this.plot.data, placed).flatMap(([name, value]) => [
      element("span", name, "name"),
      element("span", value, "value"),
    ]);
    tooltip.replaceChildren(...(titles ? [element("b", titles)] : []), ...lines);
    Object.assign(focus.style, { left: `${x}px`, top: `${placed.top}px` });
    this.placeTooltip(tooltip, x, placed.top);
  }

  /**
   * Puts the tooltip beside the point or, on a narrow screen, above or below it.
   * @param {HTMLElement} tooltip
   * @param {number} x
   * @param {number} y
   */
  placeTooltip(tooltip, x, y) {
    const { width, height } = tooltip.getBoundingClientRect();
    const area = this.area.getBoundingClientRect();
    const beside = [x + TOOLTIP_DISTANCE, x - TOOLTIP_DISTANCE - width].find((it) => it >= 0 && it + width <= area.width);
    const above = y - TOOLTIP_DISTANCE - height;
    const clamp = (/** @type {number} */ value, /** @type {number} */ most) => Math.max(0, Math.min(value, most));
    const [left, top] = beside === undefined
      ? [clamp(x - width / 2, area.width - width), area.top + above >= 0 ? above : y + TOOLTIP_DISTANCE]
      : [beside, clamp(y - height / 2, area.height - height)];
    Object.assign(tooltip.style, { left: `${left}px`, top: `${top}px` });
  }
}
