// The job chart's labels. There is little room for them, and IDs often share all but a few characters.
const graphemes = new Intl.Segmenter("en-US");

const sharedLength = (a, b) => {
  let n = 0;
  while (n < a.length && a[n] === b[n]) n++;
  return n;
};

// excerpt returns as much of an ID as fits, from around the letter at centre.
function excerpt(letters, centre, width) {
  const text = (from, to) => (from > 0 ? "…" : "") + letters.slice(from, to).join("") + (to < letters.length ? "…" : "");
  let from = Math.min(centre, letters.length - 1), to = from + 1;
  while (from > 0 || to < letters.length) {
    const rightward = to < letters.length && (from === 0 || to - centre <= centre - from);
    const wider = rightward ? [from, to + 1] : [from - 1, to];
    if (textWidth(text(...wider)) > width) break;
    [from, to] = wider;
  }
  return text(from, to);
}

// shortLabels cuts each job's label to the part that tells it from the others. If no part does, the job goes by its number.
function shortLabels(jobs, width) {
  const all = jobs.map(job => Array.from(graphemes.segment(job.label), s => s.segment));
  const short = jobs.map((job, i) => {
    if (textWidth(job.label) <= width) return job.label;
    const others = all.filter((_, k) => jobs[k].label !== job.label);
    return excerpt(all[i], Math.max(0, ...others.map(other => sharedLength(all[i], other))), width);
  });
  return jobs.map((job, i) => short.some((s, k) => s === short[i] && jobs[k].label !== job.label) ? job.number : short[i]);
}
