// A run's page: the report, kept up to date, with buttons where that has commands.

const id = decodeURIComponent(location.pathname.split("/").at(-1));
const CAPS = { max_cost: "Cap, in dollars", max_tokens: "Cap, in tokens", deadline: "Deadline, in seconds from now" };
const DIFF_MS = 2000;

const isAtWork = () => run.status === "running" && !run.isAbandoned;
const note = (words) => el("p", "muted", words);
const numberField = (label, name, value, more) => field(label, name, { type: "number", min: 0, step: "any", value, ...more });

const sending = (agent, title) =>
  action("Send", id, { verb: "send", agent }, title, () => textField("Message", "text", { required: "" }));

function forking(agent) {
  const turns = () => run.agents.find((each) => each.id === (agent ?? "lead"))?.turns ?? 0;
  return action("Fork", id, { verb: "fork", agent }, `Fork ${agent ?? id}`, () => [
    note("The fork is a stopped copy of all that came before. It cannot undo what tools have done."),
    run.isWorkflow && !agent ? field("Before the key", "key", { required: "" }) : numberField("Before the turn", "turn", turns(), { step: 1, required: "" }),
    field("Its id, if you want to choose it", "id")]);
}

const viewer = {
  detailsOf: (agent) => read(`${pathOf(id)}/agent`, { id: agent.id }),
  answersTo,
  linkTo: (other, label) => el("a", { href: `${home}/${pathOf(other)}` }, label),
  actionsFor: ({ id: agent, ended }) => agent !== "lead" && el("span", "actions",
    !ended && sending(agent, `Send ${agent} a message`),
    !ended && action("Cancel", id, { verb: "cancel", agent }, `Cancel ${agent}?`, () =>
      note("It and its sub-agents end as partial. Their work is kept, and the run goes on.")),
    ended && !isAtWork() && action("Retry", id, { verb: "retry", names: agent }, `Do ${agent} again?`, () =>
      note("What depended on it is done again too.")),
    forking(agent)),
};

function showActions() {
  const { status, isAbandoned, isWorkflow } = run;
  const resumed = run.resumption.id; // a child, if its own cap has stopped this run
  const caps = () => Object.entries({ ...(resumed === id && { max_cost: run.maxCost }), ...run.resumption.caps }).map(([name, value]) => numberField(CAPS[name], name, value));
  refill(byId("actions"), [status, isAbandoned, resumed], () => [
    (isAbandoned || ["stopped", "cancelled"].includes(status)) && action("Resume", resumed, { verb: "resume" }, `Resume ${resumed}`, caps, "primary"),
    !isWorkflow && sending(undefined, "Send the lead a message"),
    !isAtWork() && status !== "queued" && action("Retry", id, { verb: "retry" }, `Retry ${id}`, () =>
      textField("Agents or keys, one on each line. With none, those that failed", "names")),
    forking(),
    !["done", "failed", "cancelled"].includes(status) && action("Cancel", id, { verb: "cancel" }, `Cancel ${id}?`, () =>
      note("It stops, with its work kept, and can be resumed.")),
  ]).hidden = false;
}

const changes = el("div", "inset");
const outputs = paged([], ({ path, size }) => row("", [
  el("a", { class: "gist mono", download: "", href: `${home}/api/${pathOf(id)}/file?${new URLSearchParams({ path })}` }, path),
  el("span", "aside", `${compact(size)} B`)]));
let diff = { text: "" };

function showFiles() {
  const heading = (words) => el("header", {}, el("h2", {}, words));
  outputs.update(run.files);
  refill(changes, diff, () => diffOf(diff));
  refill(byId("files"), [run.files.length > 0, Boolean(diff.text)], () => [
    run.files.length > 0 && [heading("Files"), outputs.node], diff.text && [heading("Changes"), changes],
  ]).hidden = !run.files.length && !diff.text;
}

/** A diff may be large, so it is read at a slower pace, and only when the run has moved. */
async function followDiff() {
  for (let seen; ; await sleep(seen ? DIFF_MS : POLL_MS)) {
    const updated = run?.updated;
    const latest = updated !== seen && (await read(`${pathOf(id)}/diff`).catch(() => null));
    if (latest) [diff, seen] = [latest, updated];
  }
}

let latest, version = "", receivedAt;

async function look() {
  const response = await ask(`${pathOf(id)}?have=${version}`);
  if (response.status !== 204) {
    latest = await response.json();
    [version, receivedAt] = [response.headers.get("x-version"), performance.now()];
  }
  return latest;
}

document.title = `${id} · jitney`;
fill(byId("name"), id);
followDiff();
follow(look, (data) => {
  showRun(data, data.written + (performance.now() - receivedAt) / 1000);
  showActions();
  showFiles();
});
