// Three charts over one span of time, the view. Each is given one point for each pixel,
// picked anew for every view, so a long run draws as fast as a short one.
const PHASES = [
  ["Waiting for memory or a slot", "waiting"], ["Loading", "loading"], ["Synthesis", "synthesis"],
  ["Waiting for GPU", "queued"], ["On GPU", "gpu"], ["Finishing", "finishing"], ["Preempted run", "ink"],
];
// Each has its place in a state of memory. One that the run never held is left out.
const KINDS = [["SRS", "srs", 0], ["PCE", "pce", 1], ["Working sets", "working", 2]];
const kindsHeld = KINDS.filter(([, , i]) => data.memory.states.some(state => state[i] > 0));
const ROW_HEIGHT = 16;
const labelWidth = () => Math.round(Math.max(84, byId("memory").clientWidth / 9));

const seconds = ticks => ticks * data.tickSeconds;
const end = seconds(data.end);

function instants(steps) {
  let ticks = 0;
  return Float64Array.from(steps ?? [], step => seconds(ticks += step));
}

// lastAt returns the index of the last instant that is not after t, or 0.
function lastAt(times, t) {
  let low = 0, high = times.length;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (times[middle] <= t) low = middle; else high = middle;
  }
  return low;
}

// columns cuts a step function into width pieces. It returns their starts
// and the values that merge(first step, last step, from, to) makes of each.
function columns(times, from, to, width, merge) {
  const starts = Array.from({length: width}, (_, i) => from + (to - from) * i / width);
  let step = lastAt(times, from - seconds(0.5));
  const values = starts.map((start, i) => {
    const stop = starts[i + 1] ?? Math.max(to, start);
    while (times[step + 1] < start || times[step] < start && times[step + 1] === start) step++;
    let through = step;
    while (times[through + 1] < stop || times[through + 1] === start) through++;
    return merge(step, through, start, stop);
  });
  return {starts: [...starts, to], values: [...values, values.at(-1)]};
}

const memoryTimes = instants(data.memory.steps);
const stateAt = i => data.memory.states[data.memory.state[i]];
const used = state => state[0] + state[1] + state[2];
const memoryTop = data.memory.states.reduce((top, state) => Math.max(top, used(state), state[3]), 1);

function peakState(first, last) {
  let peak = stateAt(first);
  for (let i = first + 1; i <= last; i++) if (used(stateAt(i)) > used(peak)) peak = stateAt(i);
  return peak;
}

const gpuTimes = instants(data.gpu.steps);

function meanBusy(first, last, from, to) {
  if (to <= from) return data.gpu.busy[last] / data.gpu.count;
  let area = 0;
  for (let i = first; i <= last; i++) area += data.gpu.busy[i] * (Math.min(gpuTimes[i + 1] ?? to, to) - Math.max(gpuTimes[i], from));
  return area / (to - from) / data.gpu.count;
}

const lengthOf = segment => seconds(Math.floor(segment / PHASES.length));
const phaseOf = segment => segment % PHASES.length;

const jobs = Array.from(instants(data.jobs.steps), (arrived, i) => {
  const bar = data.jobs.bars[i];
  const latency = bar.reduce((sum, segment) => sum + lengthOf(segment), 0);
  const admitted = arrived + (phaseOf(bar[0]) === 0 ? lengthOf(bar[0]) : 0);
  const id = data.jobs.id[i], number = "job " + (i + 1);
  return {i, id, number, label: id || number, bar, arrived, admitted, latency, rejected: data.jobs.names[data.jobs.rejected[i]]};
});
for (const i of data.jobs.missed ?? []) jobs[i].missed = true;
for (const i of data.jobs.abandoned ?? []) jobs[i].abandoned = true;

// phaseTotals returns the name, colour and sum of each phase that the jobs spent any time in.
function phaseTotals(list) {
  const totals = PHASES.map(() => 0);
  for (const job of list) for (const segment of job.bar) totals[phaseOf(segment)] += lengthOf(segment);
  return PHASES.map(([name, colourName], phase) => [name, colourName, totals[phase]]).filter(([, , total]) => total > 0);
}

function describeJob(job) {
  const {names, circuit, tenant, partitions, stopped} = data.jobs;
  const rows = [
    ["Number", job.id && job.number],
    ["Circuit", names[circuit[job.i]]],
    ["Tenant", names[tenant[job.i]]],
    ["Arrived", showClock(Math.round(job.arrived * 1000) / 1000)],
    ["Rejected", job.rejected, "bad"],
    ["Deadline", job.missed && "missed", "bad"],
    ["In the trace", job.abandoned && "failed or cancelled"],
    ["Partitions", partitions[job.i] && count(partitions[job.i])],
    ["Preemptions", stopped[job.i] && count(stopped[job.i])],
    ...phaseTotals([job]).map(([name, colourName, total]) => [name, showDuration(total), colourName]),
    ["In all", job.latency && showDuration(job.latency)],
  ];
  return {title: job.label, rows: rows.filter(([, value]) => value)};
}

let view = [0, end], memoryColumns, gpuColumns;
let rows = jobs, marked = null;

// jobAt returns the job drawn at a height. Where several share a pixel, that is the
// one most worth seeing: the marked one, a rejected or late one, or the slowest.
function jobAt(u, y) {
  const share = Math.ceil(rows.length / (u.bbox.height / uPlot.pxRatio));
  const first = Math.floor(y / share) * share;
  const weight = job => job === marked ? Infinity : job.rejected || job.missed ? Number.MAX_VALUE : job.latency;
  const sharing = y < 0 ? [] : rows.slice(first, first + share);
  return {first, share, job: sharing.reduce((best, job) => weight(job) > weight(best) ? job : best, sharing[0])};
}

function drawJobs(u) {
  const px = uPlot.pxRatio, x = t => Math.max(-1e4, Math.min(1e5, u.valToPos(t, "x", true)));
  within(u, ctx => {
    for (let row = 0; row < rows.length;) {
      const {job, share} = jobAt(u, row);
      const top = u.valToPos(row, "y", true), pitch = u.valToPos(row += share, "y", true) - top;
      const gap = pitch > 5 * px ? pitch * 0.15 : 0;
      const fill = (name, from, to, least) => {
        const left = Math.round(from > view[1] ? x(from) : Math.min(x(from), u.bbox.left + u.bbox.width - least));
        ctx.fillStyle = colour(name);
        ctx.fillRect(left, Math.round(top + gap), Math.max(Math.round(x(to)) - left, least), Math.ceil(pitch - 2 * gap));
      };
      if (job === marked) {
        ctx.fillStyle = colour("warn");
        ctx.fillRect(u.bbox.left, top, u.bbox.width, pitch);
      }
      let at = job.arrived;
      for (const segment of job.bar) fill(PHASES[phaseOf(segment)][1], at, at += lengthOf(segment), px);
      if (job.rejected || job.missed) fill("bad", at, at, 5 * px);
    }
  });
}

function drawRestarts(u) {
  within(u, ctx => {
    for (const ticks of data.restarts) {
      const x = u.valToPos(seconds(ticks), "x", true);
      dashedLine(ctx, "muted", x, u.bbox.top, x, u.bbox.top + u.bbox.height);
    }
  });
}

const TIME_STEPS = [
  ...[1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1].flatMap(x => [1, 2, 5].map(n => Number((n * x).toPrecision(1)))),
  ...[1, 60].flatMap(x => [1, 2, 5, 10, 15, 30].map(n => n * x)),
  ...[1, 2, 3, 6, 12].map(n => n * 3600),
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000].map(n => n * 86400),
];

function timeChart(id, {height, y, yAxis, series, draw = []}, details) {
  return chart(id, {
    height,
    scales: {x: {time: false, range: () => view}, y},
    axes: [
      xAxis(showClock, {space: 96, incrs: TIME_STEPS}),
      {...yAxis, size: labelWidth},
    ],
    series: [{}, ...series.map(s => ({paths: uPlot.paths.stepped({align: 1}), points: {show: false}, width: 0, ...s}))],
    cursor: {
      y: false, points: {show: false}, sync: {key: "time", filters: {pub: type => type === "mousemove" || type === "mouseleave"}},
      drag: {setScale: false, dist: 4}, bind: {dblclick: () => () => show(0, end)},
    },
    hooks: {
      draw: [...draw, drawRestarts],
      setSelect: [u => {
        const {left, width} = u.select;
        if (width < 4) return;
        u.setSelect({width: 0}, false);
        show(u.posToVal(left, "x"), u.posToVal(left + width, "x"));
      }],
    },
  }, [view, ...series.map(() => [null, null])], details);
}

// Instants are shown no finer than a pixel.
function showInstant(t) {
  const grain = 10 ** Math.floor(Math.log10((view[1] - view[0]) / 500));
  return "At " + showClock(Math.max(0, Math.round(t / grain) * grain));
}

const valueAt = (cut, t) => cut.values[lastAt(cut.starts, t)];

const memoryChart = timeChart("memory", {
  height: 250,
  y: {range: [0, memoryTop * 1.06]},
  yAxis: bytesAxis({space: 36}),
  // The tallest layer goes first, and the lower ones are painted over it.
  series: [...KINDS.map(([, name]) => ({fill: paint(name)})).reverse(), {stroke: paint("bad"), width: 1.5, dash: [6, 4]}],
}, (u, t) => {
  const state = valueAt(memoryColumns, t);
  return {title: showInstant(t), rows: [
    ...kindsHeld.map(([name, colourName, i]) => [name, showBytes(state[i]), colourName]).reverse(),
    ["In all", showBytes(used(state))], ["Budget", showBytes(state[3])],
  ]};
});

const gpuChart = timeChart("gpu", {
  height: 84,
  y: {range: [0, 1]},
  yAxis: axis({splits: () => [0, 1], values: () => ["idle", data.gpu.count > 1 ? `${data.gpu.count} busy` : "busy"]}),
  series: [{}],
  draw: [u => gpuColumns && drawBusy(u, gpuColumns.starts, gpuColumns.values)],
}, (u, t) => {
  const share = valueAt(gpuColumns, t);
  return {title: showInstant(t), rows: [["GPUs busy", `${digits(share * data.gpu.count, 2)} of ${data.gpu.count}`, "gpu"]]};
});

const jobsHeight = Math.min(Math.max(jobs.length, 3) * ROW_HEIGHT, 416);
const roomForIDs = () => rows.length * 13 <= jobsHeight;

const jobsChart = timeChart("jobs", {
  height: jobsHeight + 34,
  y: {dir: -1, range: () => [0, Math.max(rows.length, jobsHeight / ROW_HEIGHT / 2)]},
  yAxis: axis({
    grid: {show: false},
    splits: () => roomForIDs() ? rows.map((_, row) => row + 0.5) : [0, 1, 2, 3, 4].map(n => Math.round(n * (rows.length - 1) / 4) + 0.5),
    values: (u, ticks) => roomForIDs() ? shortLabels(rows, labelWidth() - AXIS_GAP) : ticks.map(tick => rows[Math.floor(tick)].number),
  }),
  series: [{}],
  draw: [drawJobs],
}, (u, t, y) => {
  const {job} = jobAt(u, y);
  return job && describeJob(job);
});

function show(from, to, job = null) {
  from = Math.max(0, Math.min(from, end - seconds(1)));
  to = Math.min(end, Math.max(to, from + seconds(10)));
  view = [from, to];
  marked = job;
  if (job) fillDetails(byId("picked"), describeJob(job)); else byId("picked").replaceChildren();
  const width = Math.max(100, Math.round(byId("memory").clientWidth - labelWidth() - RIGHT_PADDING));

  memoryColumns = columns(memoryTimes, from, to, width, peakState);
  const layer = height => memoryColumns.values.map(height);
  memoryChart.setData([memoryColumns.starts, layer(used), layer(s => s[0] + s[1]), layer(s => s[0]), layer(s => s[3])]);

  gpuColumns = columns(gpuTimes, from, to, width, meanBusy);
  gpuChart.setData([view, [0, 0]]);

  // Jobs that only wait throughout the view would crowd out the ones that run in it.
  const whole = from === 0 && to === end;
  const present = whole ? jobs : jobs.filter(j => j.arrived <= to && j.arrived + j.latency >= from);
  rows = present.length * 13 <= jobsHeight ? present : present.filter(j => whole || j.admitted <= to || j === marked);
  jobsChart.setData([view, [0, 0]]);
  const hidden = present.length - rows.length;
  byId("shown").textContent = whole ? count(jobs.length)
    : `${count(rows.length)} of ${count(jobs.length)}` + (hidden ? `; ${count(hidden)} more wait throughout` : "");
  byId("reset").disabled = whole;
}

// showJob leaves out a wait so long that it would squeeze the job's work to a sliver.
function showJob(job) {
  if (!job) return;
  const ended = job.arrived + job.latency, work = ended - job.admitted;
  const from = Math.max(job.arrived, job.admitted - 3 * work), margin = (ended - from) / 4 || end / 100;
  show(from - margin, ended + margin, job);
}

let pressedAt = null;
jobsChart.over.addEventListener("mousedown", event => pressedAt = event.clientX);
jobsChart.over.addEventListener("mouseup", event => {
  if (event.detail === 1 && Math.abs(event.clientX - pressedAt) < 4) showJob(jobAt(jobsChart, jobsChart.placeOf(event)[1]).job);
});
byId("reset").onclick = () => show(0, end);
byId("slowest").onclick = () => showJob(jobs.reduce((slowest, job) => job.latency > slowest.latency ? job : slowest, jobs[0]));
for (const row of document.querySelectorAll("[data-job]")) {
  row.onclick = () => {
    showJob(jobs[row.dataset.job]);
    byId("charts").scrollIntoView();
  };
}

// matching returns the jobs that have this ID or number, or else those whose label contains it.
function matching(wanted) {
  const part = wanted.toLowerCase();
  const exact = jobs.filter(j => j.id === wanted || j.number === part);
  return exact.length ? exact : jobs.filter(j => j.label.toLowerCase().includes(part));
}

// search shows the first match, or with next the one after the job in view.
function search(next) {
  const wanted = byId("find").value.trim(), found = wanted ? matching(wanted) : [];
  const at = next ? (found.indexOf(marked) + 1) % found.length : 0;
  const none = wanted && !found.length ? "No job has this ID or number." : "";
  byId("find").setCustomValidity(none);
  byId("matches").textContent = found.length > 1 ? `Match ${count(at + 1)} of ${count(found.length)}. Enter shows the next.` : none;
  if (found.length) showJob(found[at]); else show(0, end);
}
byId("find").oninput = () => search(false);
byId("find").addEventListener("keydown", event => event.key === "Enter" && !event.isComposing && search(true));

legend("memory-legend", [...kindsHeld, ["Budget", "bad"], ...data.restarts.length ? [["Restart", "muted"]] : []]);
const failures = [jobs.some(job => job.rejected) && "rejected", jobs.some(job => job.missed && !job.rejected) && "late"].filter(Boolean);
legend("jobs-legend", [...phaseTotals(jobs), ...failures.length ? [[`Job ${failures.join(" or ")}`, "bad"]] : []]);
show(0, end);
// There is a column for each pixel, so a new width needs new ones.
memoryChart.hooks.setSize = [() => queueMicrotask(() => show(...view, marked))];
