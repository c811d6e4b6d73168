// The list of runs.

function runRow({ id, name, task, tenant, status, isAbandoned, lacksWorker, cost, maxCost, created }) {
  const started = new Date(created * 1000).toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
  return el("a", { class: "run", href: `${home}/${pathOf(id)}` },
    elided(id),
    el("span", "gist", name && !task.startsWith(name) && el("b", {}, `${name} `), task),
    el("span", "gist muted", tenant),
    el("span", "states", isAbandoned ? badge("stopped", "abandoned") : badge(status), lacksWorker && badge("failed", "no worker")),
    el("span", { class: "number", title: `of ${dollars(maxCost)}` }, dollars(cost)),
    el("span", "number muted", started));
}

function showRuns({ runs, cost, hasMore }) {
  const before = filters().get("before");
  const turn = (label, to) => el("button", { class: "control", onclick: () => setFilters({ before: to }) }, label);
  reconcile(byId("runs"), runs, runRow, (run) => run.id);
  byId("empty").hidden = runs.length > 0;
  const total = `${counted(runs.length, "run")}, ${dollars(cost)}`;
  refill(byId("pager"), [total, before, hasMore && runs.at(-1).id], () => [
    el("span", "muted", total, (before || hasMore) && " on this page"),
    before && turn("Newest", ""), hasMore && turn("Older", runs.at(-1).id)]);
}

document.title = "Runs · jitney";
bindFilter(byId("tenant"), "tenant");
bindFilter(byId("state"), "status");
follow(() => read("runs", filters()), showRuns);
