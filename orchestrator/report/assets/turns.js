// The rows of an agent's journal: turns with their calls and results, and notes between them.

function entryRow(entry) {
  if (entry.kind === "turn") return turnRow(entry);
  const head = [el("span", "index", el("i", `key ${entry.kind}`)), el("span", "gist", entry.title)];
  return row(`note ${entry.kind}`, head, entry.text && (() => excerpt(entry)));
}

function turnRow(turn) {
  const errors = turn.calls.filter((call) => call.error).length;
  const gist = turn.calls.slice(0, 5).map((call) => [el("b", {}, call.tool), ` ${call.gist}  `]);
  const head = [
    el("span", "index", exact(turn.turn)),
    gist.length ? el("span", "gist mono", gist) : el("span", "gist", turn.reply.text.slice(0, 200)),
    errors > 0 && badge("failed", counted(errors, "error")),
    gist.length > 1 && el("span", "aside", counted(turn.calls.length, "call")),
    el("span", "aside", compact(turn.context)),
  ];
  return row("turn", head, () => [
    el("p", "muted", `At ${duration(turn.time - run.created)}. `,
      `${counted(turn.context, "token")} in, ${exact(turn.output)} out.`),
    turn.thinking.text && [el("h3", {}, "Thinking"), excerpt(turn.thinking, "said")],
    turn.reply.text && [el("h3", {}, "Reply"), excerpt(turn.reply, "said")],
    turn.calls.map(callBlock),
  ]);
}

function callBlock({ tool, arguments: given, result, error }) {
  const outcome = !result ? el("p", "cut", "No result yet.")
    : excerpt(result, error ? "result error" : "result") || el("p", "cut", "An empty result.");
  return [el("h3", "mono", tool, " ", error && badge("failed", "error")), excerpt(given, "arguments"), outcome];
}
