// A budget that rejects jobs can look fast because it skips work, so it is kept off the lines.
const points = data.points;
const chosen = points.find(p => p.chosen && p.seconds > 0);
const [least, most] = [points[0]?.budget ?? 0, points.at(-1)?.budget ?? 1];
const margin = (most - least) / 25 || most / 10;

function drawMarks(u, {value, cell, target}) {
  const px = uPlot.pxRatio, {left, top, width, height} = u.bbox;
  within(u, ctx => {
    if (target > 0) {
      const y = u.valToPos(target, "y", true);
      dashedLine(ctx, "bad", left, y, left + width, y);
      label(u, "Target " + showDuration(target), "bad", left + 8 * px, y + 18 * px);
    }
    if (!chosen) return;
    const x = u.valToPos(chosen.budget, "x", true), y = u.valToPos(value(chosen), "y", true);
    dashedLine(ctx, "gpu", x, y, x, top + height);
    ctx.fillStyle = colour("gpu");
    ctx.beginPath();
    ctx.arc(x, y, 7 * px, 0, 2 * Math.PI);
    ctx.fill();
    label(u, `${chosen.cells[0]}: ${chosen.cells[cell]}`, "gpu", x + 8 * px, y - 14 * px);
  });
}

const dots = name => ({show: true, size: 7, stroke: paint(name), fill: paint(name)});

// budgetChart draws measure.value against the budget, with measure.high as a dashed line if there is one.
function budgetChart(id, measure) {
  const {value, high, name, target = 0} = measure;
  const column = (of, keep) => points.map(p => keep(p) && p.seconds > 0 ? of(p) : null);
  const layers = [
    [name, "accent", column(value, p => p.complete), {width: 2, points: dots("accent")}],
    ["99th percentile", "muted", column(high, p => high && p.complete), {width: 1.5, dash: [5, 4], points: {show: false}}],
    ["A deadline is missed", "bad", column(value, p => p.complete && p.late), {paths: () => null, points: {...dots("bad"), size: 9}}],
    ["Some jobs are rejected", "queued", column(value, p => !p.complete), {paths: () => null, points: dots("queued")}],
  ].filter(([, , values], i) => i === 0 || values.some(v => v));
  // The smallest budget can take a hundred times the rest, and would flatten them.
  const ceiling = chosen ? Math.max(5 * (high ?? value)(chosen), target) : Infinity;
  const top = Math.min(Math.max(target, ...layers.flatMap(([, , values]) => values)), ceiling) || 1;
  legend(id + "-legend", [...layers, ...chosen ? [["Chosen", "gpu"]] : []]);
  return chart(id, {
    height: 300,
    scales: {
      x: {time: false, range: (u, from, to) => from > least || to < most ? [from, to] : [Math.max(0, least - margin), most + margin]},
      y: {range: [0, top * 1.15]},
    },
    axes: [
      xAxis(showBytes, {incrs: BINARY_STEPS, space: 70}),
      axis({size: fitLabels, space: 40, values: (u, ticks) => ticks.map(t => `${digits(t, 6)} s`)}),
    ],
    series: [{}, ...layers.map(([, colourName, , style]) => ({stroke: paint(colourName), ...style}))],
    cursor: {y: false},
    hooks: {draw: [u => drawMarks(u, measure)]},
  }, [points.map(p => p.budget), ...layers.map(([, , values]) => values)], (u, budget) => {
    const p = points[u.valToIdx(budget)];
    return p && {title: p.cells[0], rows: data.head.map((name, i) => [name, p.cells[i]]).slice(1)};
  });
}

const sweepChart = budgetChart("sweep", {name: "Every job runs", value: p => p.seconds, cell: 1, target: data.target});
const latencyChart = budgetChart("latency", {name: "Mean", value: p => p.latency, high: p => p.p99, cell: 2});

// The text is selected too, since a browser may keep the clipboard from a page.
byId("copy")?.addEventListener("click", async ({target: button}) => {
  getSelection().selectAllChildren(byId("config"));
  try {
    await navigator.clipboard.writeText(byId("config").textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected: copy it by hand";
  }
});
