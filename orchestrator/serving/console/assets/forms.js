// Acting on a run. Each action is confirmed in a dialog, which no update of the page disturbs.

const field = (label, name, attributes = {}, tag = "input") =>
  el("label", {}, label, el(tag, { name, class: "control", ...attributes }));

function textField(label, name, attributes, value = "") {
  const node = field(label, name, { rows: 4, ...attributes }, "textarea");
  node.lastChild.value = value;
  return node;
}

/** As escapes, which mean the same in JSON, so that an edit hides nothing and changes nothing. */
const visibleJson = (json) => json.replace(UNPRINTABLE, (sign) => `\\u${sign.charCodeAt(0).toString(16).padStart(4, "0")}`);
const jsonField = (label, name, json = "") =>
  textField(label, name, { class: "control mono", required: "", spellcheck: false, rows: clamp(json.split("\n").length, 4, 16) }, visibleJson(json));

/** A button that opens a form. `fixed` has its verb, and the fields that the user does not fill in. */
function action(label, id, fixed, title, body = () => null, kind = "") {
  function open() {
    const dialog = byId("form");
    const trouble = el("p", { class: "alarm", role: "alert" });
    const submit = el("button", "control primary", label === "Cancel" ? "Yes, cancel it" : label === "Edit" ? "Approve" : label);

    async function onsubmit(event) {
      event.preventDefault();
      if (submit.ariaDisabled) return;
      submit.ariaDisabled = true;
      const given = [...new FormData(event.target)].filter(([, value]) => value);
      try {
        const body = JSON.stringify({ ...Object.fromEntries(given), ...fixed });
        const next = await (await ask(pathOf(id), { method: "POST", body })).json();
        dialog.close();
        if (next.id !== id) location.assign(`${home}/${pathOf(next.id)}`);
      } catch (error) {
        fill(trouble, error.message);
        submit.ariaDisabled = null;
      }
    }

    function onkeydown(event) {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.currentTarget.requestSubmit();
    }

    fill(dialog, el("form", { onsubmit, onkeydown },
      el("header", {}, el("h2", { id: "form-title" }, title)),
      el("div", "inset", body(), trouble,
        el("div", "actions", submit, el("button", { class: "control", type: "button", onclick: () => dialog.close() }, "Close")))));
    dialog.showModal();
    (dialog.querySelector("input, textarea") ?? submit).focus();
  }
  return el("button", { class: `control ${kind}`, type: "button", onclick: open }, label);
}

/** The buttons for an approval, a question or a signal. */
function answersTo(request) {
  const { run: id, verb, isCall } = request;
  const title = request.title.slice(0, 200);
  const shown = () => (request.isDiff ? diffOf(request) : excerpt(request));
  const button = (label, verb, body, kind) => action(label, id, { verb, id: request.id }, title, body, kind);
  const accepting = {
    approve: () => [
      button("Approve", verb, shown, "primary"),
      (isCall ? request.arguments : !request.isDiff) && button("Edit", verb, () =>
        jsonField(isCall ? "The call's arguments, as JSON" : "What ctx.approve returns, as JSON", "edit", request.arguments))],
    reply: () => button("Reply", verb, () => (isCall ? textField("Your answer", "text", { required: "" }) : jsonField("Your answer, as JSON", "value")), "primary"),
    signal: () => button("Signal", verb, () => jsonField("Its value, as JSON", "value", "null"), "primary"),
  };
  return el("div", "actions", accepting[verb](),
    verb !== "signal" && button("Reject", "reject", () => textField("The reason, which the agent is told", "reason")));
}
