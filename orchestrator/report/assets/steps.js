// The list of a run's steps and waits.

const TONES = { waiting: "waiting", stopped: "stopped", rejected: "failed", failed: "failed" };

/** How a step or a wait ended, such as "approved after 3h". */
function outcomeOf({ outcome, time, since, until, due }, now) {
  if (outcome === "set") return `set for ${duration(due - time)}`;
  if (outcome === "waiting") return due > now ? `${duration(due - now)} left` : `waiting for ${duration(now - since)}`;
  return until > since && outcome !== "withdrawn" ? `${outcome} after ${duration(until - since)}` : outcome;
}

function showHappenings(now) {
  if (!run.happenings.length) return;
  const draw = (happening) => {
    const { kind, time, title, agent, text, decision, outcome } = happening;
    const isKey = ["step", "timer", "signal"].includes(kind);
    const head = [
      el("span", "kind", kind),
      el("span", isKey ? "gist mono" : "gist", agent && `${agent}: `, title),
      outcome && el("span", `aside ${TONES[outcome] ?? ""}`, outcomeOf(happening, now)),
    ];
    return row("", head, () => [
      el("p", "muted", `At ${duration(time - run.created)}.`),
      !isKey && title !== text && el("p", {}, title),
      excerpt(happening),
      decision?.text && [el("h3", {}, "Decision"), excerpt(decision, "said")],
    ]);
  };
  const title = run.isWorkflow ? "Steps and waits" : "Stops and waits";
  fill(byId("happenings"), el("header", {}, el("h2", {}, title)), paged(run.happenings, draw).node).hidden = false;
}
