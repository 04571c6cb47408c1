// What the pages share. Text reaches the page through textContent and append only.
const byId = id => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const FONT = "12px system-ui, sans-serif";

const palette = new Map();
function colour(name) {
  if (!palette.has(name)) palette.set(name, getComputedStyle(document.documentElement).getPropertyValue("--" + name).trim());
  return palette.get(name);
}
const paint = name => () => colour(name);

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const digits = (x, n) => String(Number(x.toPrecision(n)));
const count = n => n.toLocaleString("en-US");

function unitOf(bytes) {
  const power = Math.floor(Math.log2(Math.max(bytes, 1)) / 10);
  return {name: UNITS[power], size: 2 ** (10 * power)};
}

function showBytes(bytes) {
  const unit = unitOf(bytes);
  return `${digits(bytes / unit.size, 4)} ${unit.name}`;
}

// showClock is exact to the microsecond, so that neighbouring ticks differ at any zoom.
function showClock(seconds) {
  if (seconds > 0 && seconds < 1) return `${digits(seconds * 1000, 6)} ms`;
  let rest = Math.round(seconds * 1e6);
  const parts = [];
  for (const [name, size] of [["d", 86400e6], ["h", 3600e6], ["m", 60e6]]) {
    if (rest >= size) parts.push(Math.floor(rest / size) + name);
    rest %= size;
  }
  if (rest > 0 || parts.length === 0) parts.push(rest / 1e6 + "s");
  return parts.join(" ");
}

// showDuration rounds as the command's own text does, so that a tooltip and a table agree.
function showDuration(seconds) {
  if (seconds < 1) return `${(seconds * 1000).toFixed(1)} ms`;
  if (seconds < 1000) return `${seconds.toFixed(seconds < 10 ? 2 : 1)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

const ruler = Object.assign(document.createElement("canvas").getContext("2d"), {font: FONT});
const textWidth = text => ruler.measureText(text).width;

function element(tag, ...children) {
  const e = document.createElement(tag);
  e.append(...children);
  return e;
}

function labelled(tag, label, colourName) {
  if (!colourName) return element(tag, label);
  const swatch = element("i");
  swatch.className = "swatch";
  swatch.style.background = `var(--${colourName})`;
  return element(tag, swatch, label);
}

function legend(id, entries) {
  byId(id).append(...entries.map(([label, colourName]) => labelled("li", label, colourName)));
}

function axis(options) {
  const line = {stroke: paint("line"), width: 1};
  return {font: FONT, stroke: paint("muted"), grid: line, ticks: {...line, size: 4}, ...options};
}

// The room that an axis takes beside its labels, and that a chart leaves to its right.
const AXIS_GAP = 12, RIGHT_PADDING = 20;

const fitLabels = (u, labels) => Math.ceil(Math.max(0, ...(labels ?? []).map(textWidth))) + AXIS_GAP;

// xAxis leaves out a label that the chart's right edge would cut.
function xAxis(format, options) {
  const fits = (u, tick) => u.valToPos(tick, "x") + textWidth(format(tick)) / 2 <= u.bbox.width / uPlot.pxRatio + RIGHT_PADDING;
  return axis({size: 28, values: (u, ticks) => ticks.map(tick => fits(u, tick) ? format(tick) : ""), ...options});
}

const BINARY_STEPS = Array.from({length: 63}, (_, i) => 2 ** i);
const bytesAxis = options => axis({incrs: BINARY_STEPS, values: (u, ticks) => ticks.map(showBytes), ...options});

function fillDetails(parent, {title, rows}) {
  const row = ([label, value, colourName]) => element("div", labelled("span", label, colourName), element("span", value));
  parent.replaceChildren(element("b", title), ...rows.map(row));
}

// chart makes a plot that fills its element. details(u, x, y) returns the tooltip
// for a place, as {title, rows: [[label, value, colour]]}, or nothing.
function chart(id, options, values, details) {
  const home = byId(id), tip = byId("tip");
  const u = new uPlot({width: home.clientWidth, padding: [8, RIGHT_PADDING, 0, 0], legend: {show: false}, ...options}, values, home);
  new ResizeObserver(() => {
    if (home.clientWidth !== u.width) u.setSize({width: home.clientWidth, height: u.height});
  }).observe(home);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
    palette.clear();
    u.redraw();
  });

  u.placeOf = event => {
    const box = u.over.getBoundingClientRect();
    return [u.posToVal(event.clientX - box.left, "x"), u.posToVal(event.clientY - box.top, "y")];
  };
  u.over.addEventListener("mouseleave", () => tip.hidden = true);
  u.over.addEventListener("mousemove", event => {
    const shown = details(u, ...u.placeOf(event));
    tip.hidden = !shown;
    if (!shown) return;
    fillDetails(tip, shown);
    const beside = (at, size, room) => Math.max(0, at + 16 + size > room ? at - 16 - size : at + 16) + "px";
    tip.style.left = beside(event.clientX, tip.offsetWidth, document.documentElement.clientWidth);
    tip.style.top = beside(event.clientY, tip.offsetHeight, innerHeight);
  });
  return u;
}

// within runs draw(ctx) clipped to the plot's area, in device pixels.
function within(u, draw) {
  const {ctx, bbox} = u;
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
  ctx.clip();
  draw(ctx);
  ctx.restore();
}

// drawBusy draws the GPUs' busy shares, each of which lasts until the next time. Any work at all gets
// whole pixels, since a burst of seconds would otherwise vanish from the chart of a day.
function drawBusy(u, times, shares) {
  const px = uPlot.pxRatio, bottom = u.bbox.top + u.bbox.height, x = i => Math.round(u.valToPos(times[i], "x", true));
  within(u, ctx => {
    ctx.fillStyle = colour("gpu");
    for (let i = 0; i + 1 < times.length; i++) {
      const height = Math.round(Math.max(shares[i] * u.bbox.height, 4 * px));
      if (shares[i] > 0) ctx.fillRect(x(i), Math.round(bottom) - height, Math.max(x(i + 1) - x(i), 1), height);
    }
  });
}

function dashedLine(ctx, colourName, x0, y0, x1, y1) {
  ctx.strokeStyle = colour(colourName);
  ctx.lineWidth = 1.5 * uPlot.pxRatio;
  ctx.setLineDash([5 * uPlot.pxRatio, 4 * uPlot.pxRatio]);
  ctx.beginPath();
  ctx.moveTo(x0, y0);
  ctx.lineTo(x1, y1);
  ctx.stroke();
  ctx.setLineDash([]);
}

// label writes text above a place and to its right, or as near there as the plot has room for.
function label(u, text, colourName, x, y) {
  const {ctx, bbox} = u, px = uPlot.pxRatio;
  ctx.font = `600 ${12 * px}px system-ui, sans-serif`;
  ctx.textAlign = "left";
  ctx.textBaseline = "bottom";
  const left = Math.min(x, bbox.left + bbox.width - ctx.measureText(text).width - 2 * px);
  const bottom = Math.min(Math.max(y, bbox.top + 14 * px), bbox.top + bbox.height);
  // An outline keeps it readable where it crosses a line.
  ctx.lineJoin = "round";
  ctx.lineWidth = 4 * px;
  ctx.strokeStyle = colour("card");
  ctx.strokeText(text, left, bottom);
  ctx.fillStyle = colour(colourName);
  ctx.fillText(text, left, bottom);
}
