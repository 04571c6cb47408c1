// A budget that rejects jobs can look fast because it skips work, so it is kept off the line.
const points = data.points;
const chosen = points.find(p => p.chosen && p.seconds > 0);
const slowest = points.reduce((most, p) => Math.max(most, p.seconds), data.target) || 1;
const [least, most] = [points[0]?.budget ?? 0, points.at(-1)?.budget ?? 1];
const margin = (most - least) / 25 || most / 10;

function drawMarks(u) {
  const px = uPlot.pxRatio, {left, top, width, height} = u.bbox;
  within(u, ctx => {
    if (data.target > 0) {
      const y = u.valToPos(data.target, "y", true);
      dashedLine(ctx, "bad", left, y, left + width, y);
      label(ctx, "Target " + showDuration(data.target), "bad", "left", left + 8 * px, y - 4 * px);
    }
    if (!chosen) return;
    const x = u.valToPos(chosen.budget, "x", true), y = u.valToPos(chosen.seconds, "y", true);
    dashedLine(ctx, "gpu", x, y, x, top + height);
    ctx.fillStyle = colour("gpu");
    ctx.beginPath();
    ctx.arc(x, y, 7 * px, 0, 2 * Math.PI);
    ctx.fill();
    const onRight = x < left + width * 0.8;
    label(ctx, `${chosen.cells[0]}: ${chosen.cells[1]}`, "gpu", onRight ? "left" : "right", x + (onRight ? 8 : -8) * px, y - 14 * px);
  });
}

const dots = name => ({show: true, size: 7, stroke: paint(name), fill: paint(name)});
const secondsIf = complete => points.map(p => p.complete === complete && p.seconds > 0 ? p.seconds : null);

const sweepChart = chart("sweep", {
  height: 380,
  padding: [12, 28, 0, 0],
  scales: {
    x: {time: false, range: (u, from, to) => from > least || to < most ? [from, to] : [Math.max(0, least - margin), most + margin]},
    y: {range: [0, slowest * 1.15]},
  },
  axes: [bytesAxis({space: 80, size: 30}), axis({size: 68, space: 40, values: (u, ticks) => ticks.map(t => `${digits(t, 6)} s`)})],
  series: [
    {},
    {stroke: paint("accent"), width: 2, points: dots("accent")},
    {stroke: paint("queued"), paths: () => null, points: dots("queued")},
  ],
  cursor: {y: false},
  hooks: {draw: [drawMarks]},
}, [points.map(p => p.budget), secondsIf(true), secondsIf(false)], (u, budget) => {
  const p = points[u.valToIdx(budget)];
  return p && {title: p.cells[0], rows: data.head.map((name, i) => [name, p.cells[i]]).slice(1)};
});

legend("sweep-legend", [
  ["Every job runs", "accent"],
  ...secondsIf(false).some(s => s) ? [["Some jobs never fit", "queued"]] : [],
  ...chosen ? [["Chosen", "gpu"]] : [],
]);
