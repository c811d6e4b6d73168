// The list of a run's steps and waits.

const TONES = { waiting: "waiting", stopped: "stopped", rejected: "failed", failed: "failed", running: "running" };

/** How a step or a wait ended, such as "approved after 3h". */
function outcomeOf({ outcome, time, since, until, due }, now) {
  if (outcome === "set") return `set for ${duration(due - time)}`;
  if (outcome === "waiting") return due > now ? `${duration(due - now)} left` : `waiting for ${duration(now - since)}`;
  if (outcome === "running") return `running for ${duration(Math.max(now - since, 0))}`;
  return until > since && outcome !== "withdrawn" ? `${outcome} after ${duration(until - since)}` : outcome;
}

const happenings = paged([], ({ happening, words }) => {
  const { kind, time, title, agent, text, decision, outcome, bill } = happening;
  const isKey = ["step", "timer", "signal"].includes(kind);
  const head = [
    el("span", "kind", kind),
    el("span", isKey ? "gist mono" : "gist", agent && `${agent}: `, title),
    bill && el("span", "aside", dollars(billedInAll([happening], DOLLARS))),
    outcome && el("span", `aside ${TONES[outcome] ?? ""}`, words),
  ];
  return row("", head, () => [
    el("p", "muted", `At ${duration(time - run.created)}.`),
    !isKey && title !== text && el("p", {}, title),
    excerpt(happening),
    decision?.text && [el("h3", {}, "Decision"), excerpt(decision, "said")],
    bill && costTable([happening]),
  ]);
});

function showHappenings(now) {
  const title = run.isWorkflow ? "Steps and waits" : "Stops and waits";
  happenings.update(run.happenings.map((happening) => ({ happening, words: outcomeOf(happening, now) })));
  refill(byId("happenings"), title, () => [el("header", {}, el("h2", {}, title)), happenings.node]).hidden = !run.happenings.length;
}
