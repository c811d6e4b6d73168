// What all the runs have asked people, oldest first.

function showInbox({ requests, hasMore }) {
  const draw = (request) => el("article", "inset",
    el("a", { class: "mono", href: `${home}/${pathOf(request.run)}` }, request.run),
    requestBlock(request, answersTo(request)));
  reconcile(byId("requests"), requests, draw, (request) => `${request.run} ${request.id}`);
  const remark = hasMore ? "More will appear as these are answered." : !requests.length && "Nothing waits for a person.";
  refill(byId("remark"), remark, () => remark).hidden = !remark;
}

document.title = "Inbox · jitney";
bindFilter(byId("tenant"), "tenant");
follow(() => read("inbox", filters()), showInbox);
