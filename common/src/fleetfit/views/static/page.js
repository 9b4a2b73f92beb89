"use strict";
// Lays out a PageView of page_view.py. Text goes in only as text, never as markup.

const POLL_MS = 1500;
const PATIENCE_MS = 10000;
const RECENT_ROUNDS = 30;
const LONGEST_UNBROKEN = 40;

const byId = (id) => document.getElementById(id);
const pinned = new URLSearchParams(location.search).get("job");
const shown = new Map();
let job = null;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// Redrawing only what changed is cheap, and keeps the reader's selection.
function ifChanged(key, value, redraw) {
  const text = JSON.stringify(value);
  if (shown.get(key) !== text) redraw(value);
  shown.set(key, text);
}

function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
  node.hidden = !text;
}

function showTable(id, table) {
  const holder = byId(id);
  if (id !== "classes") holder.closest("section").hidden = !table;
  holder.hidden = !table;
  if (!table) return;
  if (!holder.firstChild) {
    holder.append(element("p"), element("div", "", element("table", "", element("thead"), element("tbody"))));
  }
  setText(holder.firstChild, table.caption);
  const fill = (part, tag, rows) => {
    while (part.rows.length > rows.length) part.deleteRow(-1);
    for (const [index, [cells, tone]] of rows.entries()) {
      const row = part.rows[index] ?? part.insertRow();
      if (row.className !== tone) row.className = tone;
      while (row.cells.length > cells.length) row.deleteCell(-1);
      for (const [column, text] of cells.entries()) {
        const cell = row.cells[column] ?? row.appendChild(element(tag));
        const kind = table.numeric.includes(column) ? "number" : text.length > LONGEST_UNBROKEN ? "prose" : "";
        if (cell.className !== kind) cell.className = kind;
        if (cell.textContent === text) continue;
        cell.replaceChildren(id === "jobs" && tag === "td" && !column ? jobLink(text) : text);
      }
    }
  };
  fill(holder.querySelector("thead"), "th", [[table.titles, ""]]);
  fill(holder.querySelector("tbody"), "td", table.rows);
}

function jobLink(name) {
  return Object.assign(element("a", "", name), { href: `?job=${encodeURIComponent(name)}` });
}

// The slider's left end stands for the mean of the latest rounds.
function showTimes() {
  const record = job.rounds[byId("round").valueAsNumber - 1];
  const rounds = record ? [record] : job.rounds.slice(-RECENT_ROUNDS);
  const span = rounds.length > 1 ? `Mean of rounds ${rounds[0].round}–${rounds.at(-1).round}` : `Round ${rounds[0].round}`;
  setText(byId("round-label"), span + (drawTimes(rounds) ? "" : `, slowest ${MOST_BARS}`));
}

function showJob(next) {
  job = next;
  document.title = job ? `${job.verdicts.health.answer} · ${job.name} · fleetfit` : "fleetfit";
  setText(byId("name"), job ? `job ${job.name}` : "");
  setText(byId("about"), job?.about ?? (pinned ? "There is no such job." : "No job yet: fleetfit train --target COLUMN starts one."));
  byId("verdicts").hidden = !job;
  for (const [id, { answer, detail, tone }] of Object.entries(job?.verdicts ?? {})) {
    byId(id).className = tone;
    setText(byId(id).querySelector("strong"), answer);
    setText(byId(id).querySelector("p"), detail);
  }
  byId("charts").hidden = !job?.rounds.length;
  ifChanged("job", job?.name, () => (byId("round").value = 0));
  if (job?.rounds.length) {
    ifChanged("rounds", [job.name, job.rounds.at(-1).round], drawCharts);
  }
  for (const id of ["forecast", "rows", "metrics", "classes"]) showTable(id, job?.tables[id]);
  ifChanged("notes", job?.notes ?? [], (notes) => {
    byId("notes").replaceChildren(...notes.map((note) => element("li", "", note)));
    byId("notes").parentNode.hidden = !notes.length;
  });
}

function drawCharts() {
  byId("round").max = job.rounds.length;
  drawRounds(job.rounds);
  showTimes();
}

function showFleet(fleet) {
  setText(byId("alert"), fleet.alert);
  for (const [id, table] of Object.entries(fleet.tables)) showTable(id, table);
  ifChanged("lights", fleet.lights, (lights) => {
    const light = ([name, state, tone]) => Object.assign(element("i", `${state} ${tone}`), { title: `${name}: ${state}` });
    byId("lights").replaceChildren(...lights.map(light));
    byId("lights").hidden = lights.length <= MOST_BARS;
  });
}

async function fetchView() {
  const query = new URLSearchParams({ job: pinned ?? "", held: job?.name ?? "", after: job?.rounds.at(-1)?.round ?? 0 });
  try {
    const response = await fetch(`view.json?${query}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
    return await response.json();
  } catch {
    return null;
  }
}

async function follow() {
  for (;;) {
    if (!document.hidden) {
      const view = await fetchView();
      if (view) {
        if (view.job && view.job.name === job?.name) view.job.rounds.unshift(...job.rounds);
        showJob(view.job);
        showFleet(view.fleet);
      } else {
        setText(byId("alert"), "The coordinator does not answer, so this is out of date. Trying again.");
      }
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

byId("round").addEventListener("input", showTimes);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => job?.rounds.length && drawCharts());
const embedded = JSON.parse(byId("view").textContent);
if (embedded) {
  setText(byId("remark"), embedded.remark);
  showJob(embedded.job);
} else {
  byId("latest").hidden = !pinned;
  follow();
}
