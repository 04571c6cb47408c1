// The daemon sends a view of one moment, in words. This places it, and keeps its sample for the charts.
const INTERVAL = 1, PATIENCE = 3, GIVE_UP = 15, SHORTEST = 30, LONGEST = 900; // seconds
const LAYERS = ["srs", "pce", "working", "pooled", "other"]; // colours, from the bottom up
const LINES = [
  {label: "Budget", colourName: "bad", dash: [6, 4], value: s => s.budget},
  {label: "Usable", colourName: "queued", dash: [6, 4], value: s => s.usable < s.budget ? s.usable : null},
  {label: "Resident", colourName: "ink", value: s => s.resident},
];

// Each is {at, sample, gpuShare}, and lasts until the next. One without a sample begins a gap.
let points = [], heardAt;

const now = () => Date.now() / 1000;
const timeOfDay = t => new Date(t * 1000).toTimeString().slice(0, 8);
const styled = (className, e) => Object.assign(e, {className});

// patch gives parent these children but keeps the nodes that are unchanged, so that selected text stays selected.
function patch(parent, children) {
  children.forEach((child, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(child);
    else if (old.cloneNode().isEqualNode(child.cloneNode())) patch(old, [...child.childNodes]);
    else old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

const setText = (id, text) => patch(byId(id), [new Text(text)]);

function record(sample) {
  const at = heardAt = now();
  points = points.filter(p => p.at > at - LONGEST && p.at < at); // the clock may have been set back
  const last = points.at(-1);
  if (last?.sample) {
    const elapsed = sample.uptime - last.sample.uptime; // below 0 after a restart
    const interrupted = !byId("silence").hidden || elapsed < 0 || at - last.at > INTERVAL + PATIENCE;
    if (interrupted) points.push({at: Math.min(last.at + INTERVAL, (last.at + at) / 2)});
    else if (elapsed > 0 && sample.gpus) last.gpuShare = Math.min(1, (sample.gpuBusy - last.sample.gpuBusy) / elapsed / sample.gpus);
  }
  points.push({at, sample});
}

function timeChart(id, {height, y, yAxis, series, draw = []}, rows) {
  return chart(id, {
    height,
    scales: {x: {time: false, range: (u, from, to) => [from, Math.max(to, from + SHORTEST)]}, y},
    axes: [xAxis(timeOfDay, {space: 80, incrs: [5, 10, 15, 30, 60, 120, 300, 600]}), {...yAxis, size: 72}],
    series: [{}, ...series.map(s => ({paths: uPlot.paths.stepped({align: 1}), points: {show: false}, width: 0, ...s}))],
    cursor: {y: false, points: {show: false}, drag: {x: false}},
    hooks: {draw},
  }, [[now()], ...series.map(() => [null])], (u, t) => {
    const point = t <= u.data[0].at(-1) && points.findLast(p => p.at <= t);
    return point?.sample && {title: "At " + timeOfDay(point.at), rows: rows(point)};
  });
}

const stacked = (sample, layers) => LAYERS.slice(0, layers).reduce((sum, name) => sum + (sample.layers[name]?.bytes ?? 0), 0);

const memoryChart = timeChart("memory", {
  height: 250,
  y: {range: (u, least, most) => [0, Math.max(most, 1) * 1.06]},
  yAxis: bytesAxis({space: 36}),
  // The tallest layer goes first, and the lower ones are painted over it.
  series: [...LAYERS.map(name => ({fill: paint(name)})).reverse(), ...LINES.map(l => ({stroke: paint(l.colourName), width: 2, dash: l.dash}))],
}, ({sample}) => [
  ...LAYERS.filter(name => sample.layers[name]).map(name => [sample.layers[name].label, showBytes(sample.layers[name].bytes), name]).reverse(),
  ["Charged", showBytes(stacked(sample, LAYERS.length))],
  ...LINES.filter(l => l.value(sample) !== null).map(l => [l.label, showBytes(l.value(sample)), l.colourName]),
]);

const gpuChart = timeChart("gpu", {
  height: 84,
  y: {range: [0, 1]},
  yAxis: axis({splits: () => [0, 1], values: () => ["idle", "busy"]}),
  series: [{}],
  draw: [u => drawBusy(u, ...u.data)],
}, ({sample, gpuShare}) => gpuShare === undefined ? [] : [["GPUs busy", `${digits(gpuShare * sample.gpus, 2)} of ${sample.gpus}`, "gpu"]]);

function draw() {
  // A step is drawn up to the next value, so the last one before a gap, or of all, is repeated at its end.
  const drawn = points.flatMap((p, i) => {
    const next = points[i + 1] ?? {at: p.at + INTERVAL};
    return next.sample ? p : [p, {...p, at: next.at}];
  });
  const times = drawn.map(p => p.at), series = value => drawn.map(p => p.sample ? value(p.sample) : null);
  memoryChart.setData([times, ...LAYERS.map((_, i) => series(s => stacked(s, i + 1))).reverse(), ...LINES.map(l => series(l.value))]);
  gpuChart.setData([times, drawn.map(p => p.gpuShare ?? null)]);
  byId("gpu-panel").hidden = !points.some(p => p.sample?.gpus);

  const samples = points.flatMap(p => p.sample ?? []);
  patch(byId("memory-legend"), [
    ...LAYERS.map(name => [samples.find(s => s.layers[name])?.layers[name].label, name]),
    ...LINES.map(l => [samples.some(s => l.value(s) !== null) && l.label, l.colourName]),
  ].filter(([label]) => label).map(([label, colourName]) => labelled("li", label, colourName)));
}

function showTable(section, {head, rows, note} = {rows: []}) {
  const row = (tag, cells) => element("tr", ...cells.map((text, column) => {
    const cell = element(tag, ...text ? [text] : []);
    cell.dataset.head = head[column];
    return cell;
  }));
  section.hidden = !rows.length && !note;
  patch(section.lastElementChild, [
    ...rows.length ? [element("table", element("thead", row("th", head)), element("tbody", ...rows.map(cells => row("td", cells))))] : [],
    ...note ? [styled("note", element("p", note))] : [],
  ]);
}

function show(view) {
  record(view.sample);
  draw();
  setText("subject", view.subject);
  setText("verdict", view.verdict);
  patch(byId("warnings"), (view.warnings ?? []).map(w => element("li", w)));
  byId("warnings").hidden = !view.warnings;
  patch(byId("figures"), view.figures.map(f => element("div", element("dt", f.label), element("dd", f.value), styled("note", element("dd", f.note)))));
  for (const section of document.querySelectorAll("section[id]")) showTable(section, view.tables[section.id]);
  byId("silence").hidden = true;
  document.title = "Headroom: status";
}

function showSilence(why) {
  setText("silence", `The daemon is not answering: ${why}. This is how things stood at ${timeOfDay(heardAt)}. The page keeps trying.`);
  byId("silence").hidden = false;
  document.title = "Headroom: not answering";
}

async function ask(circuit) {
  const query = new URLSearchParams(location.search); // a proxy may need what is there
  query.set("poll", "");
  query.set("circuit", circuit);
  // A slow answer still counts, since a daemon that is short of memory is the one to watch.
  const slow = setTimeout(showSilence, PATIENCE * 1000, `no reply in ${PATIENCE} s`);
  try {
    const reply = await fetch(`${location.origin}${location.pathname}?${query}`, {signal: AbortSignal.timeout(GIVE_UP * 1000)});
    const view = reply.ok && await reply.json().catch(() => null);
    if (view?.sample) return view;
    showSilence(reply.ok ? "the reply is not its status" : `HTTP status ${reply.status}`);
  } catch (error) {
    showSilence(error.name === "TimeoutError" ? `no reply in ${GIVE_UP} s` : "it cannot be reached");
  } finally {
    clearTimeout(slow);
  }
}

// One request at a time, so that answers come in order and never pile up.
async function follow() {
  const find = byId("find");
  let asked = find.value = new URLSearchParams(location.search).get("circuit") ?? "";
  for (;;) {
    if (find.value === asked) await new Promise(wake => setTimeout(find.oninput = wake, INTERVAL * 1000));
    const view = await ask(asked = find.value);
    if (view) show(view);
  }
}

show(data);
follow();
