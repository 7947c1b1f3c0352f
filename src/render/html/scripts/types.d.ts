// The data that `chart_view.rs` embeds for each chart. `render/chart/mod.rs` explains the fields.

interface AxisData {
  title: string;
  scale: "linear" | "count" | "nines" | "run_time";
  start_unix_ms?: number;
}

interface PointData {
  x: number;
  y: number;
  until?: number;
  label?: string;
  flag?: { marker: "chosen" | "cross" | "hollow" | "asterisk"; meaning: string };
  details?: [string, string][];
}

interface SeriesData {
  name: string;
  look: "line" | "steps" | "dots" | "ticks" | "spans" | "bands" | "guide";
  points: PointData[];
  colour: [number, number, number];
  marker: "circle" | "up" | "square" | "diamond" | "down" | "right";
  dashes: number[];
}

interface ChartData {
  title: string;
  x: AxisData;
  y: AxisData;
  series: SeriesData[];
}

/** The part of an axis that is in view. */
interface Interval {
  min: number;
  max: number;
}

/** A point that is in view, with its place in pixels. A span or a band reaches from `left` to `right`. */
interface Placed {
  series: SeriesData;
  point: PointData;
  left: number;
  right: number;
  top: number;
}

interface Box {
  left: number;
  right: number;
  top: number;
  bottom: number;
}

declare const Chart: typeof import("chart.js").Chart;
type ZoomTypes = typeof import("chartjs-plugin-zoom");
