// Hands one chart's data to Chart.js, and keeps track of the part of it that is in view.
/* global Chart, placeLabels, tickText */
/* exported Plot, part */
"use strict";

/** A line with at most this many points gets a marker on each. */
const FEW_POINTS = 60;
/** Ticks show once they are this many pixels apart. */
const LEAST_TICK_SPACING = 4;
/** Every chart over time gives its y axis this many pixels, so that their moments stand in one column. */
const Y_AXIS_WIDTH = 52;
/** @type {Record<SeriesData["marker"], [import("chart.js").PointStyle, number]>} */
const MARKERS = {
  circle: ["circle", 0],
  up: ["triangle", 0],
  square: ["rect", 0],
  diamond: ["rectRot", 0],
  down: ["triangle", 180],
  right: ["triangle", 90],
};

/**
 * The element of a figure that `page.html` has given this class.
 * @param {Element} figure
 * @param {string} name
 * @returns {HTMLElement}
 */
function part(figure, name) {
  return /** @type {HTMLElement} */ (figure.querySelector(`.${name}`));
}

/**
 * One of the style sheet's colours, which differ between a light and a dark page.
 * @param {string} name
 * @returns {string}
 */
function themeColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/**
 * @param {SeriesData} series
 * @param {number} opacity
 * @returns {string}
 */
function seriesColour({ colour }, opacity = 1) {
  return `rgba(${colour.join(",")},${opacity})`;
}

/**
 * The points that Chart.js joins. A span becomes its two ends and a break, and its ring is at its start.
 * Bands and ticks are drawn apart.
 * @param {SeriesData} series
 * @returns {PointData[]}
 */
function pathOf({ look, points }) {
  if (look === "bands" || look === "ticks") return [];
  if (look !== "spans") return points;
  return points.flatMap(({ x, y, until = x, flag }) => [{ x, y }, { x: until, y, flag: flag?.marker === "chosen" ? undefined : flag }, { x: until, y: NaN }]);
}

/**
 * @param {SeriesData} series
 * @returns {import("chart.js").ChartDataset<"scatter">}
 */
function datasetOf(series) {
  const { look } = series;
  const path = pathOf(series);
  const flags = path.map((point) => point.flag?.marker);
  const [shape, rotation] = MARKERS[series.marker];
  const isSparse = path.length <= FEW_POINTS;
  const radius = look === "dots" ? (isSparse ? 4 : 2.5) : look === "line" && isSparse ? 4.5 : 0;
  const [colour, paper] = [seriesColour(series), themeColour("paper")];
  const fill = seriesColour(series, look === "dots" && !isSparse ? 0.7 : 1);
  return {
    data: path.map(({ x, y }) => ({ x, y })),
    showLine: look !== "dots",
    stepped: look === "steps" && "before",
    borderColor: colour,
    borderWidth: look === "spans" ? 3 : look === "guide" ? 1.5 : 2,
    borderDash: series.dashes,
    // Round ends keep a span visible however short it is.
    borderCapStyle: look === "spans" ? "round" : "butt",
    // Chart.js draws the lowest order on top.
    order: look === "guide" ? 2 : look === "dots" ? 0 : 1,
    clip: look === "dots" || (look === "line" && isSparse) ? 6 : 3,
    pointStyle: flags.map((flag) => (flag === "cross" ? "crossRot" : flag === "asterisk" ? "star" : shape)),
    pointRotation: flags.map((flag) => (flag === "cross" || flag === "asterisk" ? 0 : rotation)),
    pointRadius: flags.map((flag) => (flag ? 5.5 : radius)),
    pointBackgroundColor: flags.map((flag) => (flag === "hollow" ? paper : fill)),
    pointBorderColor: colour,
    pointBorderWidth: flags.map((flag) => (flag ? 2 : 0)),
  };
}

/**
 * The median distance from a point to the next.
 * @param {SeriesData} series
 * @returns {number}
 */
function spacingOf({ points }) {
  const distances = points.slice(1).map((point, nth) => Math.abs(point.x - points[nth].x));
  return distances.sort((a, b) => a - b)[distances.length >> 1] ?? Infinity;
}

/**
 * The range that holds zero and all `values`, with a margin at each end that is not zero.
 * @param {number[]} values
 * @param {number} margin
 * @param {boolean} holdsZero
 * @returns {Interval}
 */
function rangeOf(values, margin, holdsZero = true) {
  const start = holdsZero ? 0 : (values[0] ?? 0);
  const min = values.reduce((a, b) => Math.min(a, b), start);
  const max = values.reduce((a, b) => Math.max(a, b), start);
  const room = (max - min) * margin || 1;
  return { min: min === 0 ? 0 : min - room, max: max + room };
}

class Plot {
  /**
   * @param {HTMLElement} figure
   * @param {(plot: Plot, x: Interval, y: Interval | null) => void} onZoom is told of each drag and pinch.
   */
  constructor(figure, onZoom) {
    this.figure = figure;
    /** @type {ChartData} */
    this.data = JSON.parse(figure.querySelector("script")?.textContent ?? "");
    this.isOverTime = this.data.x.scale === "run_time";
    const ends = this.data.series.flatMap((it) => it.points.flatMap(({ x, until }) => [x, until ?? x]));
    /** The x range when nothing is zoomed. */
    this.whole = rangeOf(ends, this.isOverTime ? 0.01 : 0.05);
    /** @type {Set<SeriesData>} */
    this.hidden = new Set();
    /** @type {{ x: Interval | null, y: Interval | null }} */
    this.zoom = { x: null, y: null };
    /** @type {Placed[]} */
    this.inView = [];
    /** Called whenever the points have moved. */
    this.onMoved = () => {};
    const zoomed = () => {
      const [x, y] = [this.chart.scales.x, this.chart.scales.y].map(({ min, max }) => ({ min, max }));
      onZoom(this, x, this.isOverTime ? null : y);
    };
    this.chart = new Chart(/** @type {HTMLCanvasElement} */ (figure.querySelector("canvas")), {
      type: "scatter",
      data: { datasets: [] },
      options: {
        animation: false,
        maintainAspectRatio: false,
        events: [],
        layout: { autoPadding: false, padding: { top: 8, right: 22 } },
        scales: { x: this.scaleOf(this.data.x, "x"), y: this.scaleOf(this.data.y, "y") },
        plugins: {
          legend: { display: false },
          tooltip: { enabled: false },
          zoom: {
            zoom: {
              mode: this.isOverTime ? "x" : "xy",
              drag: { enabled: true, threshold: 6, backgroundColor: "rgba(128,140,160,0.3)" },
              pinch: { enabled: true },
              onZoomComplete: zoomed,
            },
          },
        },
      },
      plugins: [{
        id: "marks",
        afterUpdate: (chart) => this.place(chart),
        beforeDatasetsDraw: (chart) => this.drawBands(chart),
        afterDatasetsDraw: (chart) => this.drawTicksAndRings(chart),
      }],
    });
  }

  /**
   * @param {AxisData} axis
   * @param {"x" | "y"} side
   * @returns {import("chart.js").ScaleOptions<"linear">}
   */
  scaleOf(axis, side) {
    return {
      grid: { color: () => themeColour("rule") },
      ticks: {
        color: () => themeColour("faint"),
        callback: (value, _, ticks) => tickText(axis, Number(value), ticks.at(-1)?.value ?? 0),
        precision: axis.scale === "count" ? 0 : undefined,
        includeBounds: false,
        maxRotation: 0,
        autoSkipPadding: side === "x" ? 14 : 4,
        maxTicksLimit: side === "x" ? 13 : 7,
      },
      afterBuildTicks: (scale) => {
        const nines = [Math.log10(2), 1, 2, 3, 4, 5, 6, 7, 8].filter((it) => it >= scale.min && it <= scale.max);
        if (axis.scale === "nines" && nines.length > 1) scale.ticks = nines.map((value) => ({ value }));
      },
      afterFit: (scale) => {
        if (side === "y") scale.width = Math.max(scale.width, Y_AXIS_WIDTH);
      },
    };
  }

  /** Builds the chart anew from its data, as is needed when the page's colours change. */
  paint() {
    this.chart.data.datasets = this.data.series.map(datasetOf);
    this.update();
  }

  /** Applies `zoom` and `hidden`. Unless y is zoomed too, it fits the points that are in view. */
  update() {
    const x = this.zoom.x ?? this.whole;
    const shown = this.data.series.filter((it) => !this.hidden.has(it) && it.look !== "bands");
    const heights = shown.flatMap(({ look, points }) => {
      const isJoined = look === "line" || look === "steps" || look === "guide";
      // A line reaches into view from the points next to it.
      const from = (/** @type {number} */ nth) => Math.min(points[nth].x, points[isJoined ? nth - 1 : nth]?.x ?? Infinity);
      const until = (/** @type {number} */ nth) => Math.max(points[nth].until ?? points[nth].x, points[isJoined ? nth + 1 : nth]?.x ?? -Infinity);
      return points.filter((_, nth) => from(nth) <= x.max && until(nth) >= x.min).map((point) => point.y);
    });
    const isOfRows = this.data.y.scale === "count" && shown.some((it) => it.look === "spans");
    const y = this.zoom.y ?? rangeOf(heights, isOfRows ? 0.04 : 0.12, !isOfRows);
    Object.assign(this.chart.options.scales?.x ?? {}, x);
    Object.assign(this.chart.options.scales?.y ?? {}, y);
    this.data.series.forEach((series, nth) => this.chart.setDatasetVisibility(nth, !this.hidden.has(series)));
    this.chart.update();
    part(this.figure, "reset").toggleAttribute("disabled", this.zoom.x === null);
  }

  /**
   * Finds the pixels of the points that are in view, and labels them.
   * @param {import("chart.js").Chart} chart
   */
  place({ scales: { x, y }, chartArea }) {
    const pixel = (/** @type {number} */ value) => x.getPixelForValue(Math.min(Math.max(value, x.min), x.max));
    const pixelsPerUnit = x.width / (x.max - x.min);
    const isLegible = (/** @type {SeriesData} */ it) => it.look !== "ticks" || spacingOf(it) * pixelsPerUnit >= LEAST_TICK_SPACING;
    this.inView = this.data.series.filter((it) => !this.hidden.has(it) && isLegible(it)).flatMap((series) => {
      const isBand = series.look === "bands";
      return series.points
        .filter((it) => it.x <= x.max && (it.until ?? it.x) >= x.min && (isBand || (it.y >= y.min && it.y <= y.max)))
        .map((point) => ({
          series,
          point,
          left: pixel(point.x),
          right: pixel(point.until ?? point.x),
          top: isBand ? chartArea.top : y.getPixelForValue(point.y),
        }));
    });
    placeLabels(part(this.figure, "labels"), this.inView, { ...chartArea, top: 0 });
    this.onMoved();
  }

  /** @param {import("chart.js").Chart} chart */
  drawBands({ ctx, chartArea }) {
    for (const { series, left, right } of this.inView.filter((it) => it.series.look === "bands")) {
      ctx.fillStyle = seriesColour(series, 0.25);
      ctx.fillRect(left, chartArea.top, Math.max(right - left, 2), chartArea.height);
    }
  }

  /** @param {import("chart.js").Chart} chart */
  drawTicksAndRings({ ctx }) {
    ctx.save();
    Object.assign(ctx, { fillStyle: themeColour("ink"), strokeStyle: themeColour("ink"), lineWidth: 2 });
    for (const { left, top } of this.inView.filter((it) => it.series.look === "ticks")) {
      ctx.fillRect(left - 0.5, top - 3, 1, 6);
    }
    for (const { left, top } of this.inView.filter((it) => it.point.flag?.marker === "chosen")) {
      ctx.beginPath();
      ctx.arc(left, top, 10, 0, 2 * Math.PI);
      ctx.stroke();
    }
    ctx.restore();
  }
}
