// The run as a whole. This part starts the drawing.

const LONG_TASK = 240;
const PAUSED = ["queued", "waiting", "stopped", "cancelled"];
const NO_ANSWER = {
  queued: "It is waiting for a worker.",
  running: "It was running when this page was written. Write the report again to see more.",
  waiting: "It is waiting for an answer.",
};

function showTask() {
  const { text } = run.task;
  const title = text.trim().split("\n", 1)[0].slice(0, LONG_TASK);
  const isWhole = title === text.trim();
  fill(byId("task"),
    el("h1", run.isWorkflow ? "mono" : "", title, !isWhole && " …"),
    !isWhole && row("", "The whole task", () => excerpt(run.task, "said")));
}

function showFigures(now) {
  const { agents } = run;
  const statuses = Map.groupBy(agents, (agent) => (agent.reused ? "reused" : agent.status));
  const notDone = [...statuses].filter(([status]) => status !== "done");
  const sent = billedInAll([run], TOKENS) - billed([run], "output", TOKENS);
  const unconfirmed = run.unconfirmed ? `, and up to ${dollars(run.unconfirmed)} unconfirmed` : "";
  const time = now - run.created, paused = lengthOf(pausesUntil(now));
  fill(byId("figures"),
    figure("Cost", dollars(billedInAll([run], DOLLARS)), `of ${dollars(run.maxCost)}${unconfirmed}`),
    figure("Time", duration(time), paused > 1 && `${duration(time - paused)} at work`),
    figure("Agents", exact(agents.length),
      notDone.map(([status, them]) => `${exact(them.length)} ${status}`).join(", ")),
    figure("Turns", exact(sum(agents, (agent) => agent.turns))),
    sent > 0 && figure("Read from cache", `${Math.round((100 * billed([run], "cache_read", TOKENS)) / sent)}%`,
      `of ${compact(sent)} tokens sent`),
    citationFigure(agents));
}

function showOutcome() {
  const command = (...words) => el("pre", "", `jitney ${words.join(" ")}`);
  const why = run.isAbandoned ? "Its process has died." : run.reason ?? NO_ANSWER[run.status];
  const isAtRest = run.isAbandoned || !(run.status in NO_ANSWER);
  const requests = run.requests.map((request) => el("div", "request",
    el("h3", {}, request.title), excerpt(request), el("pre", "", request.command)));
  fill(byId("outcome"),
    el("header", {}, el("h2", {}, run.answer ? "Answer" : isAtRest ? "No answer" : "No answer yet")),
    run.answer && run.reason && el("p", "callout partial", run.reason),
    run.answer ? el("div", "answer", prose(run.answer), sources(run.answer.citations)) : el("div", "inset",
      el("p", "reason", why), requests,
      isAtRest && command(run.status === "failed" ? "retry" : "resume", run.id)));
}

/** A long answer puts the rest far down. These are buttons, as the address names the chosen agent. */
function offerParts() {
  const parts = { Answer: "outcome", Timeline: "timeline", Cost: "cost" };
  fill(byId("parts"), Object.entries(parts).map(([name, id]) =>
    !byId(id).hidden && el("button", { onclick: () => byId(id).scrollIntoView() }, name)));
}

function offerThemes() {
  let isDark = matchMedia("(prefers-color-scheme: dark)").matches;
  const button = fill(byId("theme"), isDark ? "Light" : "Dark");
  button.onclick = () => {
    isDark = !isDark;
    document.documentElement.style.colorScheme = isDark ? "dark" : "light";
    fill(button, isDark ? "Light" : "Dark");
  };
}

function main() {
  const now = run.status in NO_ANSWER && !run.isAbandoned ? run.written : run.updated;
  run.agents.forEach((agent, position) => {
    const seconds = agent.started ? Math.max((agent.ended ?? now) - agent.started, 0) : 0;
    // An agent that has begun and not ended is at work only while its run is.
    const status = agent.status === "running" && PAUSED.includes(run.status) ? run.status : agent.status;
    Object.assign(agent, { position, seconds, status, cost: billedInAll([agent], DOLLARS) });
  });
  const written = new Date(run.written * 1000);
  fill(byId("status"), run.isAbandoned ? badge("stopped", "abandoned") : badge(run.status));
  fill(byId("written"), `As of ${written.toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`);
  offerThemes();
  showTask();
  showFigures(now);
  showOutcome();
  showHappenings(now);
  showCost();
  if (run.agents.length || waitSpans(now).length) showTimeline(now);
  offerParts();
}

main();
