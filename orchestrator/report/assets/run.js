// The run as a whole. The page's `viewer` supplies what differs between the report and the console.

const LONG_TASK = 240;
const PAUSED = ["queued", "waiting", "stopped", "cancelled"];
const UNDER_WAY = ["queued", "running", "waiting"];

const lastAnswer = () => run.exchanges.at(-1).answer;

function showTask() {
  const { text } = run.task;
  const title = text.trim().split("\n", 1)[0].slice(0, LONG_TASK);
  const isWhole = title === text.trim();
  refill(byId("task"), text, () => [
    el("h1", run.isWorkflow ? "mono" : "", title, !isWhole && " …"),
    run.parent && el("p", "muted", "A child of run ", viewer.linkTo(run.parent, run.parent)),
    !isWhole && row("", "The whole task", () => excerpt(run.task, "said"))]);
}

function showFigures(now) {
  const { agents } = run;
  const statuses = Map.groupBy(agents, (agent) => (agent.reused ? "reused" : agent.status));
  const notDone = [...statuses].filter(([status]) => status !== "done");
  const sent = billedInAll([run], TOKENS) - billed([run], "output", TOKENS);
  const unconfirmed = run.unconfirmed ? `, and up to ${dollars(run.unconfirmed)} unconfirmed` : "";
  const time = now - run.created, paused = lengthOf(pausesUntil(now));
  fill(byId("figures"),
    figure("Cost", dollars(run.cost), `of ${dollars(run.maxCost)}${unconfirmed}`),
    run.forecast && figure("Forecast", dollars(run.forecast), run.forecast > run.maxCost && el("span", "alarm", "over the cap")),
    figure("Time", duration(time), paused > 1 && `${duration(time - paused)} at work`),
    figure("Agents", exact(agents.length),
      notDone.map(([status, them]) => `${exact(them.length)} ${status}`).join(", ")),
    figure("Turns", exact(sum(agents, (agent) => agent.turns))),
    sent > 0 && figure("Read from cache", `${Math.round((100 * billed([run], "cache_read", TOKENS)) / sent)}%`,
      `of ${compact(sent)} tokens sent`),
    citationFigure(agents));
}

/** The task's answer, and then each message with the answer that followed it. */
function showOutcome() {
  const isUnderWay = UNDER_WAY.includes(run.status) && !run.isAbandoned;
  const { reasons, commands } = run.advice;
  const parts = run.exchanges.flatMap(({ message, answer }, index) => [
    message && { message }, answer && { answer, reason: index === run.exchanges.length - 1 && run.reason }]);
  if (!lastAnswer()) parts.push({ title: isUnderWay ? "No answer yet" : "No answer", reasons }, ...run.requests.map((request) => ({ request })), commands.length && { commands });

  function draw({ message, answer, reason, title, request, reasons, commands }) {
    if (commands) return el("div", "inset then", commands.map((words) => el("pre", "", words)));
    if (request) return el("div", "inset then", requestBlock(request, viewer.answersTo(request)));
    if (message) return el("div", "message", el("h2", {}, "Message"), excerpt(message, "said"));
    return el("div", {},
      el("header", {}, el("h2", {}, title ?? "Answer")),
      reason && el("p", "callout partial", reason),
      answer ? el("div", "answer", prose(answer), sources(answer.citations)) : el("div", "inset",
        reasons.map((words) => el("p", "reason", words))));
  }
  reconcile(byId("outcome"), parts.filter(Boolean), draw, (part, index) => part.request?.id ?? index);
}

const children = paged([], ({ id, status, cost }) =>
  row("", [el("span", "gist mono", viewer.linkTo(id, id.slice(run.id.length + 1))), badge(status), el("span", "aside", dollars(cost))]));

function showChildren() {
  const cost = dollars(sum(run.children, (child) => child.cost));
  children.update(run.children);
  refill(byId("children"), cost, () =>
    [el("header", {}, el("h2", {}, "Child runs"), el("span", "muted end", cost)), children.node]).hidden = !run.children.length;
}

/** A long answer puts the rest far down. These are buttons, as the address names the chosen agent. */
function offerParts() {
  const parts = { Answer: "outcome", Timeline: "timeline", Cost: "cost" };
  refill(byId("parts"), byId("timeline").hidden, () => Object.entries(parts).map(([name, id]) =>
    !byId(id).hidden && el("button", { onclick: () => byId(id).scrollIntoView() }, name)));
}

/** Draws the run, or redraws what has changed. `time` is the present, by the clock of its writer. */
function showRun(data, time) {
  run = data;
  const now = UNDER_WAY.includes(run.status) && !run.isAbandoned ? time : run.updated;
  run.agents.forEach((agent, position) => {
    const seconds = agent.started ? Math.max((agent.ended ?? now) - agent.started, 0) : 0;
    // An agent that has begun and not ended is at work only while its run is.
    const status = agent.status === "running" && PAUSED.includes(run.status) ? run.status : agent.status;
    Object.assign(agent, { position, seconds, status, cost: billedInAll([agent], DOLLARS) });
  });
  refill(byId("status"), [run.status, run.isAbandoned], () => (run.isAbandoned ? badge("stopped", "abandoned") : badge(run.status)));
  showTask();
  showFigures(now);
  showOutcome();
  showHappenings(now);
  showChildren();
  showCost();
  showTimeline(now);
  offerParts();
}
