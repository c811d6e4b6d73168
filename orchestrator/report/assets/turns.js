// The rows of an agent's journal: turns with their calls and results, and notes between them.

function entryRow(entry) {
  if (entry.kind === "turn") return turnRow(entry);
  const head = [el("span", "index", el("i", `key ${entry.kind}`)), el("span", "gist", entry.title),
    entry.kind === "wait" && el("span", "aside", duration(entry.until - entry.since))];
  return row(`note ${entry.kind}`, head, entry.text && (() => excerpt(entry)));
}

function turnRow(turn) {
  const errors = turn.calls.filter((call) => call.error).length;
  const inner = sum(turn.calls, (call) => callsOf(call));
  const gist = turn.calls.slice(0, 5).map((call) => [el("b", {}, call.tool), ` ${call.gist}  `]);
  const head = [
    el("span", "index", exact(turn.turn)),
    gist.length ? el("span", "gist mono", gist) : el("span", "gist", turn.reply.text.slice(0, 200)),
    errors > 0 && badge("failed", counted(errors, "error")),
    turn.fallback && badge("fallback"),
    turn.calls.some((call) => call.calls) && badge("program", inner ? `program, ${counted(inner, "call")}` : "program"),
    gist.length > 1 && el("span", "aside", counted(turn.calls.length, "call")),
    el("span", "aside", compact(turn.context)),
  ];
  return row("turn", head, () => [
    el("p", "muted", `At ${duration(turn.time - run.created)}. `,
      `${counted(turn.context, "token")} in, ${exact(turn.output)} out.`,
      turn.fallback && ` Answered by ${turn.fallback}.`),
    turn.thinking.text && [el("h3", {}, "Thinking"), excerpt(turn.thinking, "said")],
    turn.reply.text && [el("h3", {}, "Reply"), excerpt(turn.reply, "said")],
    turn.calls.map(callBlock),
  ]);
}

/** How many calls a program made. Its reads come in groups, each with a `count`. */
const callsOf = (program) => sum(program.calls ?? [], (call) => call.count ?? 1);

function callBlock(call) {
  const { tool, calls, error } = call;
  const title = el("h3", calls ? "" : "mono", calls ? "Program" : tool, " ", error && badge("failed", "error"));
  if (!calls) return [title, excerpt(call.arguments, "arguments"), resultOf(call)];
  return [
    title, numbered(call.arguments.text, 1, "code"), cutNote(call.arguments),
    calls.length > 0 && [el("h3", {}, "Its calls"), el("div", "calls", paged(calls, programCallRow).node)],
    el("h3", {}, "Its output"), resultOf(call),
  ];
}

function programCallRow(call) {
  const head = [
    el("span", "gist mono", el("b", {}, call.tool), ` ${call.gist}`),
    call.error && badge("failed", "error"),
    call.count > 1 && el("span", "aside", counted(call.count, "call")),
    !call.count && !call.result && el("span", "aside", "no result"),
  ];
  return row("", head, () => [excerpt(call.arguments, "arguments"), !call.count && resultOf(call)]);
}

function resultOf({ result, error }) {
  if (!result) return el("p", "cut", "No result yet.");
  return excerpt(result, error ? "result error" : "result") || el("p", "cut", "An empty result.");
}
