// The chosen agent. Its details are loaded only now, which keeps a large page quick to open.

let chosenTab, agentCard;

/** Shows an agent, or brings the one that is shown up to date. */
function showAgent(agent, now) {
  if (agentCard?.id !== agent.id) agentCard = cardOf(agent.id);
  agentCard.update(agent, now);
}

function cardOf(id) {
  const [header, callouts, figures] = [el("header", {}), el("div", {}), el("dl", "figures")];
  const [chart, finding, turns, brief, changes] = ["", "", "", "inset", "inset"].map((kind) => el("div", kind));
  const cost = el("div", "inset"), trouble = el("div", {}), body = el("div", {});
  const journal = paged([], entryRow);
  const nothing = (words) => el("p", "inset muted", words);
  let panels, loaded, isLoading = false;

  function update(agent, now) {
    const compressions = [
      agent.clearings && counted(agent.clearings, "clearing"),
      agent.summaries && counted(agent.summaries, "summary", "summaries"),
    ].filter(Boolean);
    refill(header, [agent.status, agent.model, run.status], () => [
      el("h2", "mono", id), badge(agent.status), agent.reused && badge("reused"),
      el("span", "muted end", agent.model), viewer.actionsFor(agent)]);
    const doing = agent.activity && `${agent.activity}, for ${duration(Math.max(now - agent.since, 0))}`;
    refill(callouts, [doing, agent.cause, agent.status], () => [
      doing && el("p", "callout running activity", doing),
      agent.cause && el("p", `callout ${agent.status}`, agent.cause),
      agent.reused && el("p", "callout reused", `Its finding was reused from run ${agent.reused}, at no cost.`)]);
    refill(figures, agent, () => [
      figure("Turns", exact(agent.turns), compressions.length && `with ${compressions.join(", ")}`),
      agent.peak > 0 && figure("Peak context", compact(agent.peak), `of ${compact(agent.budget)}`),
      agent.started && figure("Time", duration(agent.seconds)),
      figure("Cost", dollars(agent.cost)),
      citationFigure([agent])]);
    refill(cost, agent.bill, () => costTable([agent]));
    load(agent);
  }

  async function load(agent) {
    const version = `${agent.cursor} ${agent.status}`;
    if (isLoading || version === loaded) return;
    isLoading = true;
    const details = await viewer.detailsOf(agent).catch((error) => ({ error: error.message }));
    isLoading = false;
    refill(trouble, details.error, () => details.error && el("p", { class: "callout failed", role: "alert" }, details.error));
    if (details.error) return; // the next update asks again
    loaded = version;
    showDetails(details);
  }

  function showDetails(details) {
    const { entries, diff } = details;
    const isAnswer = details.finding && JSON.stringify(details.finding.tree) === JSON.stringify(lastAnswer()?.tree);
    journal.update(entries);
    refill(turns, entries.length > 0, () => (entries.length ? journal.node : nothing("It has taken no turn.")));
    refill(chart, entries.length, () => contextChart(entries, (turn) => openTurn(entries.indexOf(turn))));
    refill(finding, details.finding, () => (details.finding ? prose(details.finding) : nothing("Nothing written yet.")));
    refill(brief, details.brief, () => excerpt(details.brief, "said"));
    refill(changes, diff, () => diff && diffOf(diff));
    refill(body, Boolean(diff), () => {
      const all = { ...(id !== "lead" && { Finding: finding }), Turns: turns, ...(diff && { Diff: changes }), Cost: cost, Brief: brief };
      panels = tabs(all, run.isWorkflow && isAnswer && "Turns"); // the answer is on the page already
      return panels.node;
    });
  }

  function openTurn(index) {
    panels.select("Turns");
    const found = journal.reveal(index);
    found.open = true;
    found.firstChild.focus({ preventScroll: true });
    found.parentNode.scrollTop = found.offsetTop;
    found.firstChild.scrollIntoView({ block: "nearest" });
  }

  fill(byId("agent"), header, callouts, figures, trouble, chart, body);
  return { id, update };
}

/** The tab that was last picked stays picked from one agent to the next. */
function tabs(panels, first) {
  const names = Object.keys(panels);
  const panel = el("div", { role: "tabpanel" });
  const buttons = names.map((name) => el("button", { role: "tab", onclick: () => select(name) }, name));

  function show(name) {
    buttons.forEach((button, i) => {
      button.setAttribute("aria-selected", names[i] === name);
      button.tabIndex = names[i] === name ? 0 : -1;
    });
    panel.setAttribute("aria-label", name);
    fill(panel, panels[name]);
  }

  function select(name) {
    chosenTab = name;
    show(name);
  }

  function onkeydown(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    const button = buttons.at((buttons.indexOf(event.target) + step) % buttons.length);
    button.focus();
    button.click();
  }

  show(chosenTab in panels ? chosenTab : first || names[0]);
  return { node: [el("div", { role: "tablist", onkeydown }, buttons), panel], select };
}
