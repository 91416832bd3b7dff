
// Draws a job's status. Text from the status only ever goes into text nodes and attributes.
"use strict";

const USES = { compute: "compute", peers: "waiting for peers", network: "network and servers" };
const MOST_LABELLED = 8, MOST_NAMED = 4, CHART_HEIGHT = 190;

const byId = (id) => document.getElementById(id);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const count = (value) => value?.toLocaleString("en") ?? "–";
const percent = (part, whole) => (whole ? `${Math.round((100 * part) / whole)}%` : "–");
const figure = (value, digits) => (value == null ? "–" : String(Number(value.toPrecision(digits))));

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function duration(seconds) {
  if (seconds < 59.5) return `${seconds.toFixed(seconds < 9.95 ? 1 : 0)} s`;
  const whole = Math.round(seconds), minutes = Math.floor(whole / 60);
  if (minutes < 60) return `${minutes} min ${whole % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, value * 1.0005)) / 3));
  return `${figure(value / 1000 ** power, 3)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

// Redrawing what has not changed would drop the reader's selection.
function fill(id, ...children) {
  const place = byId(id), fresh = place.cloneNode();
  fresh.append(...children);
  if (!fresh.isEqualNode(place)) place.replaceChildren(...fresh.childNodes);
}

// A column is its heading, the text of a row's cell, and optionally a class.
function fillTable(id, columns, rows, nothing, isAlarming = () => false) {
  if (!rows.length) return fill(id, element("p", "quiet", nothing));
  const head = element("tr", "", ...columns.map(([name, , kind]) => element("th", kind ?? "", name)));
  const line = (row) => element(
    "tr", isAlarming(row) ? "alarm" : "",
    ...columns.map(([, cell, kind]) => element("td", kind ?? "", cell(row))),
  );
  fill(id, element("table", "", element("thead", "", head), element("tbody", "", ...rows.map(line))));
}

function drawHeader(status) {
  const { progress, workers } = status, running = status.state === "running";
  document.title = `${status.title} · ${status.state}`;
  fill("title", status.title);
  showState(status.state, status.state);
  fill("error", status.error ?? "");
  byId("error").hidden = !status.error;
  const facts = [
    ["elapsed", duration(status.elapsed_s)],
    ...(running ? [["time left", progress?.left_s == null ? "–" : duration(progress.left_s)]] : []),
    ...Object.entries(status.kept ?? status.rounds.at(-1) ?? {}).map(([name, value]) => [name, figure(value, 6)]),
    ["workers", count(workers.length)],
    ["lanes", count(sum(workers.map((worker) => worker.lanes.length)))],
    ["servers", count(status.servers.length)],
    ["sync", status.sync],
    ["checkpoints", count(status.checkpoints)],
    ["restarts", count(status.restarts)],
  ];
  fill("facts", ...facts.map(([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value))));
  byId("progress").hidden = !running;
  const outOf = progress?.total ? ` of ${count(progress.total)}` : "";
  fill("stage", progress ? `${progress.stage}: ${count(progress.done)}${outOf}` : "starting");
  if (progress?.total) byId("bar").value = progress.done / progress.total;
  else byId("bar").removeAttribute("value");
}

function showState(className, words) {
  byId("state").className = className;
  fill("state", words);
}

// Curves

let charts = [], chartedNames = "";

function drawCurves(status) {
  const { rounds } = status, [counter, ...names] = new Set(rounds.flatMap(Object.keys));
  byId("curves").hidden = !names.length && status.state !== "running";
  fill("no-curves", names.length ? "" : "No round has been reported.");
  // A measure shares a chart with its validation twin, and the loss with the validation log loss.
  const groups = new Map();
  for (const name of names) {
    const measure = name.replace(/^valid_/, "").replace(/^logloss$/, "loss");
    groups.set(measure, [...(groups.get(measure) ?? []), name]);
  }
  if (chartedNames !== JSON.stringify([counter, names])) {
    chartedNames = JSON.stringify([counter, names]);
    for (const chart of charts) chart.destroy();
    const places = [...groups].map(() => element("div", ""));
    byId("charts").replaceChildren(...places);
    charts = [...groups.values()].map((group, at) => newChart(counter, group, places[at]));
  }
  [...groups.values()].forEach((group, at) => {
    charts[at].setData([counter, ...group].map((name) => rounds.map((round) => round[name] ?? null)));
    charts[at].setLegend({ idx: rounds.length - 1 });
  });
}

function newChart(counter, names, place) {
  const lines = { stroke: () => colour("line"), width: 1 };
  const axis = { stroke: () => colour("quiet"), grid: lines, ticks: lines };
  const latest = (chart, value, series, at) => figure(at == null ? chart.data[series]?.at(-1) : value, 6);
  const wholeSteps = [...Array(10).keys()].flatMap((power) => [1, 2, 5].map((step) => step * 10 ** power));
  const chart = new uPlot({
    width: place.clientWidth,
    height: CHART_HEIGHT,
    scales: { x: { time: false, range: (_, low, high) => (low === high ? [low - 1, high + 1] : [low, high]) } },
    axes: [
      { ...axis, size: 30, incrs: wholeSteps },
      { ...axis, size: 64, values: (_, ticks) => ticks.map(tick) },
    ],
    series: [
      { label: counter, value: latest },
      ...names.map((label, at) => ({
        label, value: latest, width: 2, spanGaps: true, dash: at > 1 ? [6, 4] : [],
        stroke: () => colour(label.startsWith("valid_") ? "valid" : "compute"),
      })),
    ],
  }, [[], ...names.map(() => [])], place);
  new ResizeObserver(() => chart.setSize({ width: place.clientWidth, height: CHART_HEIGHT })).observe(place);
  return chart;
}

function tick(value) {
  return Math.abs(value) < 1e6 ? figure(value, 6) : Number(value.toPrecision(4)).toExponential();
}

// Workers

// One row for each worker, as slow as its slowest lane. A lone worker's lanes get a row each.
function rowsOf(workers) {
  const groups = workers.length === 1 && workers[0].lanes.length > 1
    ? workers[0].lanes.map((lane) => ({ ...workers[0], name: `lane ${lane.lane}`, lanes: [lane] }))
    : workers.filter((worker) => worker.lanes.length);
  return groups.map((group) => {
    const all = (field) => group.lanes.map((lane) => lane[field]);
    const mean = (use) => [use, sum(all(`${use}_s`)) / group.lanes.length];
    const times = Object.fromEntries(Object.keys(USES).map(mean));
    return {
      ...group, times,
      total: sum(Object.values(times)),
      clock: Math.min(...all("clock")),
      step: all("step").includes(null) ? null : Math.min(...all("step")),
      pace: Math.max(...all("pace")),
      finished: all("finished").every(Boolean),
      alarming: all("slow").some(Boolean) || !group.answering,
    };
  });
}

// `partsOf` gives a row's classes and heights, as fractions.
function fillColumns(id, rows, partsOf, describe) {
  const few = rows.length <= MOST_LABELLED, density = few ? "few" : rows.length > 200 ? "many" : "";
  const column = (row) => {
    const parts = partsOf(row).map(([className, fraction]) => {
      const part = element("div", className);
      part.style.height = `${100 * (fraction || 0)}%`;
      return part;
    });
    return Object.assign(element("div", "column", ...parts), { title: `${row.name}: ${describe(row)}` });
  };
  const labels = (few ? rows : [rows[0], rows.at(-1)]).map((row) => element("span", "", row.name));
  fill(id, element("div", `columns ${density}`, ...rows.map(column)), element("div", `axis ${density}`, ...labels));
}

function drawClocks(rows) {
  const field = rows.some((row) => row.clock) ? "clock" : "step";
  const place = (row) => row[field] ?? 0;
  // The reading of a worker that does not answer is old, and says nothing of its lag.
  const known = rows.some((row) => row.answering) ? rows.filter((row) => row.answering) : rows;
  const lowest = Math.min(...known.map(place)), highest = Math.max(...known.map(place));
  // From just under the slowest, so that a lag of one clock in a thousand shows.
  const floor = Math.max(0, lowest - Math.max(2, (highest - lowest) / 3));
  const height = (row) => Math.max(0.02, (place(row) - floor) / (highest - floor) || 0);
  fillColumns("clocks", rows, (row) => [[row.alarming ? "slow" : "compute", height(row)]], (row) => `${field} ${count(place(row))}`);
  const troubled = worstFirst(rows).filter((row) => row.alarming);
  const trouble = (row) => (row.answering ? `${row.name} is ${figure(row.pace, 2)}× as slow` : `${row.name} does not answer`);
  const others = troubled.length > MOST_NAMED ? [`and ${troubled.length - MOST_NAMED} more`] : [];
  const range = lowest === highest ? `All at ${field} ${count(lowest)}. ` : `From ${field} ${count(lowest)} to ${count(highest)}. `;
  fill("verdict", rows.length ? range : "", element("strong", "alarm", [...troubled.slice(0, MOST_NAMED).map(trouble), ...others].join(", ")));
}

function drawTimes(rows) {
  const uses = Object.keys(USES), total = sum(rows.map((row) => row.total));
  const longest = Math.max(...rows.map((row) => row.total));
  const share = (use) => percent(sum(rows.map((row) => row.times[use])), total);
  fill("shares", ...uses.map((use) => element("span", "", element("i", `swatch ${use}`), `${USES[use]} ${share(use)}`)));
  fillColumns(
    "times", rows,
    (row) => ["compute", "network", "peers"].map((use) => [use === "compute" && row.alarming ? "slow" : use, row.times[use] / longest]),
    (row) => uses.map((use) => `${USES[use]} ${duration(row.times[use])}`).join(", "),
  );
}

function worstFirst(rows) {
  const rank = (row) => (row.answering ? row.alarming * row.pace : Number.MAX_VALUE);
  return [...rows].sort((one, other) => rank(other) - rank(one));
}

function drawWorkers(status) {
  const rows = rowsOf(status.workers);
  drawClocks(rows);
  drawTimes(rows);
  const unfinished = status.state === "running" ? "working" : "cut short";
  const state = (row) => (!row.answering ? "does not answer" : row.alarming ? "slow" : row.finished ? "finished" : unfinished);
  fillTable("workers", [
    ["", (row) => row.name, "words"],
    ["host", (row) => row.host, "words"],
    ["state", state, "words"],
    ["step", (row) => count(row.step)],
    ["clock", (row) => count(row.clock)],
    ["time per clock, to the median", (row) => (row.pace ? `${row.pace.toFixed(1)}×` : "–")],
    ...Object.entries(USES).map(([use, name]) => [name, (row) => percent(row.times[use], row.total)]),
    ["process memory", (row) => bytes(row.memory_bytes)],
  ], worstFirst(rows), "No reading yet.", (row) => row.alarming);
}

function drawServers(status) {
  // Within one process arrays pass by reference, and there is no traffic.
  const traffic = (field, unit = "") => (row) => (row.received_bytes ? bytes(row[field]) + unit : "–");
  fillTable("servers", [
    ["", (row) => row.name + (row.answering ? "" : " does not answer"), "words"],
    ["host", (row) => row.host, "words"],
    ["tables", (row) => count(row.tables.length)],
    ["partitions", (row) => count(row.partitions)],
    ["keys", (row) => count(row.keys)],
    ["table memory", (row) => bytes(row.table_bytes)],
    ["process memory", (row) => bytes(row.memory_bytes)],
    ["received", traffic("received_bytes")],
    ["sent", traffic("sent_bytes")],
    [status.state === "running" ? "in the last 10 s" : "on average", traffic("bytes_per_s", "/s")],
  ], status.servers, "No reading yet.", (row) => !row.answering);
}

function drawLines(status) {
  const when = ["after", (line) => duration(line.at_s)], what = ["newest first", (line) => line.text, "prose"];
  fillTable("events", [when, what], [...status.events].reverse(), "None.", (line) => line.kind !== "checkpoint");
  fillTable("logs", [when, ["from", (line) => line.source, "words"], what], [...status.logs].reverse(), "Nothing has been logged.");
  byId("data-section").hidden = !status.data.length;
  fill("data", status.data.join("\n"));
}

function draw(status) {
  for (const part of [drawHeader, drawCurves, drawWorkers, drawServers, drawLines]) part(status);
}

const first = JSON.parse(byId("status").textContent);
draw(first);
if (first.state === "running") {
  const updates = new EventSource(`updates${location.search}`);
  updates.onmessage = ({ data }) => {
    const status = JSON.parse(data);
    if (status.state !== "running") updates.close();
    draw(status);
  };
  updates.onerror = () => showState("lost", "no connection");
}
