// An agent's context size by turn, against its budget.

const CHART = { height: 176, left: 38, right: 10, top: 18, bottom: 22 };

/** `open` is called with the entry of the turn that is picked. */
function contextChart(entries, open) {
  const turns = entries.filter((entry) => entry.kind === "turn");
  if (!turns.length) return null;
  const plot = el("div", {
    class: "plot", tabindex: 0, role: "slider", "aria-label": "Context size by turn",
    "aria-valuemin": turns[0].turn, "aria-valuemax": turns.at(-1).turn,
  });
  const readout = el("span", "readout");
  let picked = 0, drawing;

  function pick(index) {
    picked = clamp(index, 0, turns.length - 1);
    const { turn, context, budget } = turns[picked];
    const words = `Turn ${exact(turn)}: ${exact(context)} of ${exact(budget)} tokens`;
    plot.setAttribute("aria-valuenow", turn);
    plot.setAttribute("aria-valuetext", words);
    fill(readout, words);
    drawing.point(picked);
  }

  plot.onfocus = () => pick(picked);
  plot.onpointermove = (event) => pick(drawing.indexAt(event.clientX));
  plot.onclick = (event) => {
    pick(drawing.indexAt(event.clientX));
    open(turns[picked]);
  };
  plot.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: 50, PageDown: -50, Home: -Infinity, End: Infinity }[event.key];
    if (step) pick(picked + step);
    else if (event.key === "Enter") open(turns[picked]);
    else return;
    event.preventDefault();
  };
  new ResizeObserver(() => {
    if (!plot.clientWidth) return;
    drawing = drawChart(entries, turns, plot.clientWidth);
    fill(plot, drawing.node);
  }).observe(plot);

  const key = (kind, name) => el("span", {}, el("i", `key ${kind}`), name);
  const legend = el("figcaption", {}, el("b", {}, "Context by turn"), readout,
    el("span", "keys", key("budget", "Budget"), key("clear", "Clearing"), key("summary", "Summary")));
  return el("figure", "chart", legend, plot);
}

function drawChart(entries, turns, width) {
  const { height, left, right, top, bottom } = CHART;
  const floor = height - bottom, span = width - left - right, last = turns.length - 1;
  const ceiling = most(turns, (turn) => Math.max(turn.context, turn.budget));
  const x = (index) => +(left + span * (last ? index / last : 0.5)).toFixed(1);
  const y = (tokens) => +(floor - ((floor - top) * tokens) / ceiling).toFixed(1);
  const path = (kind, d) => svg("path", { class: kind, d });
  const label = (text, x, y, anchor) => svg("text", { x, y, "text-anchor": anchor }, text);

  const line = `M${turns.map((turn, i) => `${x(i)} ${y(turn.context)}`).join("L")}`;
  const budget = turns.map((turn, i) =>
    i && turn.budget !== turns[i - 1].budget ? `H${x(i)}V${y(turn.budget)}` : "");
  const levels = ticks(ceiling, 4);
  const labelled = ticks(turns.length, Math.min(turns.length, span / 70)).filter((n) => n > 1);

  // A compression is marked on the first turn that it made smaller.
  const marks = { clear: [], summary: [] };
  let next = 0;
  for (const { kind } of entries) {
    if (kind === "turn") next += 1;
    else marks[kind]?.push(x(Math.min(next, last)));
  }
  const isSparse = marks.clear.length + marks.summary.length < span / 12;
  const stems = (kind) => path(`stem ${kind}`, marks[kind].map((at) => `M${at} 10V${floor}`).join(""));
  const cursor = svg("circle", { class: "cursor", r: 4, cx: -9 });

  const node = svg("svg", { class: isSparse ? "" : "dense", width, height, "aria-hidden": true },
    path("grid", levels.map((level) => `M${left} ${y(level)}h${span}`).join("")),
    levels.map((level) => label(compact(level), left - 8, y(level) + 4, "end")),
    [1, ...labelled].map((n) => label(exact(turns[n - 1].turn), x(n - 1), height - 5, n > last && last ? "end" : "middle")),
    path("area", `${line}V${floor}H${x(0)}Z`),
    isSparse && [stems("clear"), stems("summary")],
    path("budget", `M${left} ${y(turns[0].budget)}${budget.join("")}H${left + span}`),
    path(last ? "line" : "line lone", `${line}h0`),
    path("mark clear", marks.clear.map((at) => `M${at - 4} 3h8l-4 7z`).join("")),
    path("mark summary", marks.summary.map((at) => `M${at} 1l5 5l-5 5l-5-5z`).join("")),
    cursor);
  return {
    node,
    indexAt: (clientX) => Math.round(((clientX - node.getBoundingClientRect().left - left) / span) * last),
    point: (index) => build(cursor, { cx: x(index), cy: y(turns[index].context) }, []),
  };
}
