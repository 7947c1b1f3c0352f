// Writes the points' labels beside them, where they cover no other label and no marker.
/* exported placeLabels */
"use strict";

/** No chart has room for more labels, and trying each one takes time. */
const MAX_LABELS = 150;
/** The distance in pixels from a point to its label, and the room that a marker takes around its point. */
const LABEL_DISTANCE = 11;
const MARKER_RADIUS = 5;

/**
 * @param {Box} a
 * @param {Box} b
 * @returns {boolean}
 */
function overlap(a, b) {
  return a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
}

/**
 * The places that a label of this size may take, with the best first. All lie within `area`.
 * @param {Placed} placed
 * @param {number} width
 * @param {number} height
 * @param {Box} area
 * @returns {Box[]}
 */
function placesFor({ left: x, right, top: y, series }, width, height, area) {
  const [after, before] = [right + LABEL_DISTANCE, x - LABEL_DISTANCE - width];
  const centred = Math.max(area.left, Math.min((x + right - width) / 2, area.right - width));
  const [above, level, below] = [y - LABEL_DISTANCE - height, y - height / 2, y + LABEL_DISTANCE];
  const corners = series.look === "bands"
    ? [[centred, area.top], [centred, area.top + height]]
    : [[centred, above], [after, level], [before, level], [centred, below], [after, below], [before, above]];
  return corners
    .map(([left, top]) => ({ left, top, right: left + width, bottom: top + height }))
    .filter((box) => box.left >= area.left && box.right <= area.right && box.top >= area.top && box.bottom <= area.bottom);
}

/**
 * Fills `layer` with the labels that fit. The chosen points come first, and their labels may cover markers.
 * @param {HTMLElement} layer
 * @param {Placed[]} inView
 * @param {Box} area
 */
function placeLabels(layer, inView, area) {
  layer.replaceChildren();
  const isStrong = (/** @type {Placed} */ it) => it.point.flag?.marker === "chosen" || it.series.look === "bands";
  const labelled = inView.filter((it) => it.point.label);
  labelled.sort((a, b) => Number(isStrong(b)) - Number(isStrong(a)));
  const markers = inView.filter((it) => it.series.look === "line" || it.series.look === "dots").map((it) => ({
    left: it.left - MARKER_RADIUS,
    right: it.left + MARKER_RADIUS,
    top: it.top - MARKER_RADIUS,
    bottom: it.top + MARKER_RADIUS,
  }));
  /** @type {Box[]} */
  const taken = [];
  for (const placed of labelled.slice(0, MAX_LABELS)) {
    const label = layer.appendChild(document.createElement("span"));
    label.textContent = placed.point.label ?? "";
    label.classList.toggle("strong", isStrong(placed));
    const { width, height } = label.getBoundingClientRect();
    const free = placesFor(placed, width, height, area).filter((box) => !taken.some((it) => overlap(it, box)));
    const clear = free.find((box) => !markers.some((it) => overlap(it, box)));
    const place = clear ?? (isStrong(placed) ? free[0] : undefined);
    if (place) {
      Object.assign(label.style, { left: `${place.left}px`, top: `${place.top}px` });
      taken.push(place);
    } else {
      label.remove();
    }
  }
}
