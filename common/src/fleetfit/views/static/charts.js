"use strict";
// The three charts, drawn from documents of job/<job>/round.

const MOST_BARS = 10;
const LONGEST_LABEL = 18;
const charts = {};

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const rounded = (value) => Number(value.toPrecision(3)).toLocaleString("en", { maximumSignificantDigits: 3 });
const seconds = (value) => (value && value < 1 ? `${rounded(value * 1000)} ms` : `${rounded(value)} s`);
const bytes = (value) =>
  value >= 1e6 ? `${rounded(value / 1e6)} MB` : value >= 1e3 ? `${rounded(value / 1e3)} kB` : `${rounded(value)} B`;
const shortened = (name) => (name.length > LONGEST_LABEL ? `${name.slice(0, 8)}…${name.slice(-9)}` : name);

function draw(id, type, data, options) {
  Chart.defaults.color = colour("muted");
  Chart.defaults.borderColor = colour("line");
  const whole = {
    animation: false,
    maintainAspectRatio: false,
    plugins: {
      legend: { align: "start", labels: { boxWidth: 10, boxHeight: 10 } },
      tooltip: { callbacks: { label: (item) => `${item.dataset.label}: ${item.dataset.show(item.raw.y ?? item.raw)}` } },
    },
    ...options,
  };
  if (charts[id]) {
    Object.assign(charts[id], { data, options: whole }).update();
  } else {
    charts[id] = new Chart(id, { type, data, options: whole });
  }
}

// Each line has an axis of its own: the first on the left, the second on the right.
function drawLines(id, rounds, lines) {
  const scales = {
    x: {
      type: "linear",
      min: 0,
      max: rounds.at(-1).round,
      title: { display: true, text: "Round", padding: 0 },
      ticks: { precision: 0, maxTicksLimit: 7, maxRotation: 0, includeBounds: false },
      grid: { display: false },
    },
  };
  const datasets = [];
  for (const [index, { field, label, show, tick = show, axis }] of lines.entries()) {
    const data = rounds.filter((each) => each[field] !== null).map((each) => ({ x: each.round, y: each[field] }));
    if (!data.length) continue;
    const ink = colour(index ? "second" : "first");
    const pointRadius = data.length < 30 ? 2.5 : 0;
    datasets.push({ label, data, show, yAxisID: field, borderColor: ink, backgroundColor: ink, borderWidth: 2, pointRadius, clip: 4 });
    scales[field] = {
      axis: "y",
      type: "linear",
      position: index ? "right" : "left",
      grid: { display: !index },
      ticks: { color: ink, maxTicksLimit: 6, callback: tick },
      ...axis,
    };
  }
  draw(id, "line", { datasets }, { scales, interaction: { mode: "index", intersect: false } });
}

function drawRounds(rounds) {
  const powersOfTen = (scale) => {
    const [low, high] = [Math.floor(Math.log10(scale.min)), Math.ceil(Math.log10(scale.max))];
    [scale.min, scale.max] = [10 ** low, 10 ** high];
    scale.ticks = Array.from({ length: high - low + 1 }, (_, step) => ({ value: 10 ** (low + step) }));
  };
  const logarithmic = { type: "logarithmic", afterBuildTicks: powersOfTen };
  const steep = rounds[0].objective > 30 * rounds.at(-1).objective && rounds.at(-1).objective > 0;
  drawLines("convergence", rounds, [
    { field: "objective", label: "Objective", show: (value) => Number(value.toPrecision(6)), axis: steep && logarithmic },
    {
      field: "gradient_norm",
      label: "Gradient norm",
      show: (value) => value.toExponential(1),
      tick: (value) => value.toExponential(0),
      axis: logarithmic,
    },
  ]);
  drawLines("pace", rounds, [
    { field: "seconds", label: "Time", show: seconds, axis: { min: 0 } },
    { field: "bytes", label: "Bytes", show: bytes, axis: { min: 0, grace: "30%" } },
  ]);
}

// The slowest devices, each with its mean over those of the rounds that list it. Returns whether that is all.
function drawTimes(rounds) {
  const parts = { computing: "first", transfer: "second", waiting: "idle" };
  const totals = new Map();
  for (const [name, time] of rounds.flatMap((each) => Object.entries(each.devices))) {
    if (!totals.has(name)) totals.set(name, { name, rounds: 0, computing: 0, transfer: 0, waiting: 0 });
    const total = totals.get(name);
    total.rounds += 1;
    for (const part in parts) total[part] += time[part];
  }
  const busy = (total) => total.computing + total.transfer;
  const shown = [...totals.values()].sort((a, b) => busy(b) - busy(a)).slice(0, MOST_BARS);
  const datasets = Object.entries(parts).map(([part, ink]) => ({
    label: part[0].toUpperCase() + part.slice(1),
    data: shown.map((total) => total[part] / total.rounds),
    backgroundColor: colour(ink),
    maxBarThickness: 22,
    show: seconds,
  }));
  const scales = {
    x: { stacked: true, ticks: { maxTicksLimit: 5, maxRotation: 0, callback: seconds } },
    y: { stacked: true, grid: { display: false }, ticks: { autoSkip: false, callback: (at) => shortened(shown[at].name) } },
  };
  const interaction = { mode: "index", axis: "y", intersect: false };
  draw("times", "bar", { labels: shown.map((total) => total.name), datasets }, { indexAxis: "y", scales, interaction });
  return shown.length === totals.size;
}
