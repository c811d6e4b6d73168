// The run as a whole. This part starts the drawing.

const LONG_TASK = 240;
const NO_ANSWER = {
  queued: "It is waiting for a worker.",
  running: "It was running when this page was written. Write the report again to see more.",
  waiting: "It is waiting for a person.",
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
  fill(byId("figures"),
    figure("Cost", dollars(billedInAll([run], DOLLARS)), `of ${dollars(run.maxCost)}${unconfirmed}`),
    figure("Time", duration(now - run.created)),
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
  const approvals = run.approvals.map((approval) => el("div", "approval",
    el("h3", {}, approval.agent && `${approval.agent}: `, approval.question),
    excerpt(approval), command("approve", run.id, approval.id)));
  fill(byId("outcome"),
    el("header", {}, el("h2", {}, run.answer ? "Answer" : isAtRest ? "No answer" : "No answer yet")),
    run.answer && run.reason && el("p", "callout partial", run.reason),
    run.answer ? prose(run.answer) : el("div", "inset", el("p", "reason", why), approvals,
      isAtRest && command(run.status === "failed" ? "retry" : "resume", run.id)));
}

function showHappenings() {
  const { happenings } = run;
  // A run that only began and ended has nothing to tell here.
  if (happenings.length <= 2 && happenings.every(({ kind }) => kind === "status")) return;
  const draw = (happening) => row("", [
    el("span", "index wide", duration(happening.time - run.created)),
    el("span", "kind", happening.kind),
    el("span", happening.kind === "step" ? "gist mono" : "gist", happening.title),
  ], happening.text && (() => excerpt(happening)));
  const title = run.isWorkflow ? "Steps and approvals" : "Stops and approvals";
  fill(byId("happenings"), el("header", {}, el("h2", {}, title)), paged(happenings, draw).node).hidden = false;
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
  const now = run.status === "running" && !run.isAbandoned ? run.written : run.updated;
  run.agents.forEach((agent, position) => {
    const seconds = agent.started ? Math.max((agent.ended ?? now) - agent.started, 0) : 0;
    Object.assign(agent, { position, seconds, cost: billedInAll([agent], DOLLARS) });
  });
  const written = new Date(run.written * 1000);
  fill(byId("status"), run.isAbandoned ? badge("stopped", "abandoned") : badge(run.status));
  fill(byId("written"), `As of ${written.toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`);
  fill(byId("cost"), el("header", {}, el("h2", {}, "Cost")), el("div", "inset", costTable([run])));
  offerThemes();
  showTask();
  showFigures(now);
  showOutcome();
  showHappenings();
  if (run.agents.length) showTimeline(now);
}

main();
