// The agents and the run's waits on a timeline. Only the agents that are in sight have a lane.

const LANE_HEIGHT = 28, SPARE_LANES = 8, WAIT_LANES = 6;
/** Spans of one kind that are closer than this share of the track are drawn as one. */
const FINEST = 0.002;
/** The kinds of span, in the order in which they are painted. */
const SPANS = {
  program: "Program", fallback: "Fallback model", wait: "Rate limit or outage", retry: "Retry",
  delegation: "Waits for sub-agents", person: "Waits for a person", timer: "Timer", signal: "Signal",
  batch: "Batch", step: "Step", failure: "Failed step",
};

/** Each agent, followed by its sub-agents. */
function inTreeOrder(agents) {
  const children = Map.groupBy(agents, (agent) => agent.parent);
  const below = (id) => (children.get(id) ?? []).flatMap((agent) => [agent, ...below(agent.id)]);
  return below("");
}

function labelsOf({ status, reused, citations, spans }) {
  const hasBad = Object.keys(citations).some((verdict) => verdict !== "ok");
  const marked = ["fallback", "retry", "program"].filter((kind) => spans.some((span) => span.kind === kind));
  return [status, reused && "reused", hasBad && "unverified", ...marked].filter(Boolean);
}

/** The run's approvals, questions, timers and signals, and its steps that failed or are at work, as spans. */
function waitSpans(now) {
  return run.happenings.filter((happening) => happening.since).map((wait) => ({
    ...wait, name: wait.key ?? wait.title, word: wait.kind,
    kind: wait.outcome === "failed" ? "failure" : wait.kind in SPANS ? wait.kind : "person",
    title: `${wait.title}: ${outcomeOf(wait, now)}`,
  }));
}

function bars(clock, spans, end) {
  return Object.keys(SPANS).map((kind) => {
    const merged = [];
    for (const { since, until, title } of spans.filter((span) => span.kind === kind)) {
      const stop = Math.min(until ?? end, end), last = merged.at(-1);
      const [left, right] = [clock.at(since), clock.at(stop)];
      if (last && left - last.right < FINEST) Object.assign(last, { right: Math.max(last.right, right), title: SPANS[kind] });
      else merged.push({ left, right, title: title ?? `${SPANS[kind]}: ${duration(stop - since)}` });
    }
    return merged.map(({ left, right, title }) => bar(`span ${kind}`, left, right, { title }));
  });
}

const bar = (kind, left, right, more) =>
  el("i", { class: kind, style: { left: percent(left), width: percent(right - left) }, ...more });
const track = (clock, ...children) =>
  el("span", "track", children, clock.folds.map(({ left, width }) => bar("fold", left, left + width)));

/** A lane for each of a workflow's own waits, or for each kind if there are many. */
function showWaits(clock, waits, now) {
  const groups = Map.groupBy(waits, (wait) => (waits.length > WAIT_LANES ? wait.word : wait));
  fill(byId("waits"), [...groups.values()].map((group) => {
    const [first] = group, isOne = group.length === 1;
    return el("div", "lane",
      el("span", "name", isOne ? [elided(first.name), el("small", {}, first.word)] : counted(group.length, first.word)),
      track(clock, bars(clock, group, now)),
      el("span", "outcome", isOne && outcomeOf(first, now)));
  }));
}

function showLegend(clock, spans) {
  const kinds = new Set(spans.map((span) => span.kind));
  const key = (kind, name) => el("span", {}, el("i", `key ${kind}`), name);
  fill(byId("legend"), key("working", "At work"),
    Object.entries(SPANS).map(([kind, name]) => kinds.has(kind) && key(`span ${kind}`, name)),
    clock.folds.length > 0 && key("fold", "No process, not to scale"));
}

/** Sets the timeline up. What it returns draws the run as it is `now`. */
function timelineOf() {
  const list = byId("lanes"), canvas = list.firstChild;
  let agents = [], shown = [], chosen, now, clock, waitsOf, dearest;

  function lane(agent, index) {
    const isNested = shown === agents && agent.parent;
    const name = isNested ? agent.id.split("/").at(-1) : agent.id;
    const end = agent.started + agent.seconds;
    const spans = [...agent.spans, ...(waitsOf.get(agent.id) ?? [])].filter(({ since }) => since >= agent.started);
    const [remark] = labelsOf(agent).filter((label) => label !== "done" && !(label in SPANS));
    const title = `${agent.id}: ${[...labelsOf(agent), agent.activity, duration(agent.seconds)].filter(Boolean).join(", ")}`;
    const attributes = {
      id: `lane-${agent.position}`, class: `lane ${agent.reused ? "reused" : agent.status}`, role: "option",
      title, "aria-label": title,
      "aria-selected": agent === chosen, "aria-posinset": index + 1, "aria-setsize": shown.length,
      style: { top: `${index * LANE_HEIGHT}px` }, onclick: () => choose(agent, true),
    };
    return el("div", attributes,
      el("span", { class: "name", style: { paddingLeft: `${isNested ? agent.depth * 12 : 0}px` } },
        elided(name), remark && el("small", {}, (agent.status === "running" && agent.activity) || remark)),
      track(clock, agent.started && [bar("working", clock.at(agent.started), clock.at(end)), bars(clock, spans, end)]),
      el("span", "number", exact(agent.turns)),
      el("span", "number price", stack([agent], DOLLARS, dearest), dollars(agent.cost)));
  }

  function draw() {
    const first = Math.max(Math.floor(list.scrollTop / LANE_HEIGHT) - SPARE_LANES, 0);
    const count = Math.ceil(list.clientHeight / LANE_HEIGHT) + 2 * SPARE_LANES;
    fill(canvas, shown.slice(first, first + count).map((agent, i) => lane(agent, first + i)));
    fill(byId("axis"), clock?.labels(byId("axis").clientWidth));
  }

  function choose(agent, isByHand) {
    chosen = agent;
    const top = shown.indexOf(agent) * LANE_HEIGHT;
    list.scrollTop = clamp(list.scrollTop, top + LANE_HEIGHT - list.clientHeight, top);
    list.setAttribute("aria-activedescendant", `lane-${agent.position}`);
    draw();
    showAgent(agent, now);
    if (isByHand) history.replaceState(null, "", `#${new URLSearchParams({ agent: agent.id })}`);
  }

  function arrange() {
    const words = byId("filter").value.toLowerCase().trim(), order = byId("order").value;
    const matches = (agent) => [agent.id, ...labelsOf(agent)].some((label) => label.includes(words));
    shown = words ? agents.filter(matches) : agents;
    if (order !== "position") shown = shown.toSorted((a, b) => b[order] - a[order]);
    fill(byId("shown"), words ? `${exact(shown.length)} of ${exact(agents.length)}` : "Agent");
    canvas.style.height = `${shown.length * LANE_HEIGHT}px`;
    draw();
  }

  function followAddress() {
    const id = new URLSearchParams(location.hash.slice(1)).get("agent");
    const named = agents.find((agent) => agent.id === id);
    if (agents.length) choose(named ?? agents[0]);
    if (named) byId("timeline").scrollIntoView();
  }

  list.onscroll = draw;
  list.onkeydown = (event) => {
    const step = { ArrowUp: -1, ArrowDown: 1, PageUp: -15, PageDown: 15, Home: -Infinity, End: Infinity }[event.key];
    if (!step || !shown.length) return;
    event.preventDefault();
    choose(shown[clamp(shown.indexOf(chosen) + step, 0, shown.length - 1)], true);
  };
  byId("filter").oninput = byId("order").onchange = () => {
    list.scrollTop = 0;
    arrange();
  };
  byId("filter").onkeydown = (event) => {
    if (!["Enter", "ArrowDown"].includes(event.key) || !shown.length) return;
    event.preventDefault();
    list.focus();
    choose(shown[0], true);
  };
  document.onkeydown = (event) => {
    if (event.key !== "/" || event.target.matches("input, textarea")) return;
    event.preventDefault();
    byId("filter").focus();
  };
  window.onhashchange = followAddress;
  new ResizeObserver(draw).observe(list);

  return (time) => {
    now = time;
    agents = inTreeOrder(run.agents);
    const waits = waitSpans(now);
    waitsOf = Map.groupBy(waits, (wait) => wait.agent ?? "");
    const begin = [...agents.map((agent) => agent.started ?? now), ...waits.map((wait) => wait.since)]
      .reduce((first, since) => Math.min(first, since), now);
    clock = clockOf(begin, now);
    dearest = most(agents, (agent) => agent.cost);
    chosen = agents.find((agent) => agent.id === chosen?.id);

    byId("timeline").hidden = !agents.length && !waits.length;
    byId("agent").hidden = !agents.length;
    showWaits(clock, waitsOf.get("") ?? [], now);
    showLegend(clock, [...waits, ...agents.flatMap((agent) => agent.spans)]);
    arrange();
    if (chosen) showAgent(chosen, now);
    else followAddress();
  };
}

const showTimeline = timelineOf();
