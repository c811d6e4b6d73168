// The agents on a timeline. Only the lanes that are in sight exist.

const LANE_HEIGHT = 28, SPARE_LANES = 8;
const CLOCK_STEPS = [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];

/** Each agent, followed by its sub-agents. */
function inTreeOrder(agents) {
  const children = Map.groupBy(agents, (agent) => agent.parent);
  const below = (id) => (children.get(id) ?? []).flatMap((agent) => [agent, ...below(agent.id)]);
  return below("");
}

function labelsOf({ status, reused, citations }) {
  const hasBad = Object.keys(citations).some((verdict) => verdict !== "ok");
  return [status, reused && "reused", hasBad && "unverified"].filter(Boolean);
}

function showTimeline(now) {
  const agents = inTreeOrder(run.agents);
  const list = byId("lanes"), canvas = list.firstChild;
  const begin = agents.reduce((first, agent) => Math.min(first, agent.started ?? now), now);
  const length = Math.max(most(agents, (agent) => agent.started + agent.seconds) - begin, 0.01);
  const dearest = most(agents, (agent) => agent.cost);
  let shown = agents, chosen;

  function bar(kind, from, to) {
    const style = { left: percent((from - begin) / length), width: percent((to - from) / length) };
    return el("i", { class: kind, style });
  }

  function lane(agent, index) {
    const isNested = shown === agents && agent.parent;
    const name = isNested ? agent.id.split("/").at(-1) : agent.id;
    const end = agent.started + agent.seconds;
    const [remark] = labelsOf(agent).filter((label) => label !== "done");
    const attributes = {
      id: `lane-${agent.position}`, class: `lane ${agent.reused ? "reused" : agent.status}`, role: "option",
      title: `${agent.id}: ${labelsOf(agent).join(", ")}, ${duration(agent.seconds)}`,
      "aria-selected": agent === chosen, "aria-posinset": index + 1, "aria-setsize": shown.length,
      style: { top: `${index * LANE_HEIGHT}px` }, onclick: () => choose(agent, true),
    };
    return el("div", attributes,
      el("span", { class: "name", style: { paddingLeft: `${isNested ? agent.depth * 12 : 0}px` } },
        el("span", "mono", name), remark && el("small", {}, remark)),
      el("span", "track", agent.started && [
        bar("working", agent.started, end),
        agent.waits.filter(([from]) => from >= agent.started).map(([from, to]) => bar("wait", from, to ?? end)),
      ]),
      el("span", "number", exact(agent.turns)),
      el("span", "number price", stack([agent], DOLLARS, dearest), dollars(agent.cost)));
  }

  function draw() {
    const first = Math.max(Math.floor(list.scrollTop / LANE_HEIGHT) - SPARE_LANES, 0);
    const count = Math.ceil(list.clientHeight / LANE_HEIGHT) + 2 * SPARE_LANES;
    fill(canvas, shown.slice(first, first + count).map((agent, i) => lane(agent, first + i)));
  }

  function drawAxis() {
    const count = Math.max(byId("axis").clientWidth / 56, 1);
    const times = ticks(length, count, length / count > 10 ? CLOCK_STEPS : []);
    fill(byId("axis"), times.filter((time) => time < 0.92 * length).map((time) =>
      el("span", { style: { left: percent(time / length) } }, duration(time))));
  }

  function choose(agent, isByHand) {
    chosen = agent;
    const top = shown.indexOf(agent) * LANE_HEIGHT;
    list.scrollTop = clamp(list.scrollTop, top + LANE_HEIGHT - list.clientHeight, top);
    list.setAttribute("aria-activedescendant", `lane-${agent.position}`);
    draw();
    showAgent(agent);
    if (isByHand) history.replaceState(null, "", `#${new URLSearchParams({ agent: agent.id })}`);
  }

  function arrange() {
    const words = byId("filter").value.toLowerCase().trim(), order = byId("order").value;
    const matches = (agent) => [agent.id, ...labelsOf(agent)].some((label) => label.includes(words));
    shown = words ? agents.filter(matches) : agents;
    if (order !== "position") shown = shown.toSorted((a, b) => b[order] - a[order]);
    fill(byId("shown"), words ? `${exact(shown.length)} of ${exact(agents.length)}` : "Agent");
    canvas.style.height = `${shown.length * LANE_HEIGHT}px`;
    list.scrollTop = 0;
    draw();
  }

  function followAddress() {
    const id = new URLSearchParams(location.hash.slice(1)).get("agent");
    choose(agents.find((agent) => agent.id === id) ?? agents[0]);
  }

  list.onscroll = draw;
  list.onkeydown = (event) => {
    const step = { ArrowUp: -1, ArrowDown: 1, PageUp: -15, PageDown: 15, Home: -Infinity, End: Infinity }[event.key];
    if (!step || !shown.length) return;
    event.preventDefault();
    choose(shown[clamp(shown.indexOf(chosen) + step, 0, shown.length - 1)], true);
  };
  byId("filter").oninput = byId("order").onchange = arrange;
  byId("filter").onkeydown = (event) => {
    if (!["Enter", "ArrowDown"].includes(event.key) || !shown.length) return;
    event.preventDefault();
    list.focus();
    choose(shown[0], true);
  };
  document.onkeydown = (event) => {
    if (event.key !== "/" || event.target === byId("filter")) return;
    event.preventDefault();
    byId("filter").focus();
  };
  window.onhashchange = followAddress;

  byId("timeline").hidden = byId("agent").hidden = false;
  arrange();
  followAddress();
  new ResizeObserver(() => {
    draw();
    drawAxis();
  }).observe(list);
}
