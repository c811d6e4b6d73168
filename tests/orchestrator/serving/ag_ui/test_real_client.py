"""`as_app`, as `@ag-ui/client` meets it."""

import base64
import json
import signal
from pathlib import Path

import pytest
from pydantic import BaseModel
from support import call, delegate, eventually

from jitney import Agent, Hook, ScriptedModel, tool, workflow


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def clerk(refunds):
    @tool(approval=True)
    def refund(euros: int) -> str:
        """Pay money back."""
        refunds.append(euros)
        return f"Ledger 4411: {euros} paid."

    script = {
        "lead": [
            ["Let me look.", delegate(orders="Find order 7")],
            call("ask", question="Which card?"),
            call("refund", euros=500),
            "It is refunded.",
            "You are welcome.",
        ],
        "orders": [call("ls"), "Order 7 is flagged."],
    }
    return Agent("clerk", model=ScriptedModel(script), tools=[refund])


def test_a_trusted_chat_with_a_sub_agent_a_question_an_edit_and_a_follow_up(
    window, serving, clerk, refunds
):
    url = serving(clerk, allow=["ask"])
    staff = window(url, trusted=True).say("Refund order 7.")
    [started] = staff.of("SUBAGENT_STARTED")
    assert (started["name"], started["description"]) == ("orders", "Find order 7")
    assert started["parentToolCallId"] == staff.of("TOOL_CALL_START")[0]["toolCallId"]
    own = [each for each in staff.messages if each.get("subagentRunId") == started["subagentRunId"]]
    assert (own[-1]["content"], len(staff.of("SUBAGENT_FINISHED"))) == ("Order 7 is flagged.", 1)
    [question] = staff.interrupts
    assert (question["reason"], question["message"]) == ("input_required", "Which card?")

    [approval] = staff.answer("The blue one.").interrupts
    assert approval["toolCallId"] == staff.of("TOOL_CALL_START")[0]["toolCallId"]
    assert json.loads(staff.of("TOOL_CALL_ARGS")[0]["delta"]) == {"euros": 500}

    edited = {"approved": True, "editedArgs": {"euros": 50}}
    [result] = staff.answer(edited).of("TOOL_CALL_RESULT")
    assert (result["toolCallId"], "50 paid" in result["content"]) == (approval["toolCallId"], True)
    assert not staff.answer(edited, approval["id"]).of("CUSTOM")
    assert staff.answer({"approved": False}, approval["id"]).of("CUSTOM")[0]["name"] == "stale"
    assert refunds == [50]

    staff.say("Thanks.")
    assert [each["delta"] for each in staff.of("TEXT_MESSAGE_CONTENT")] == ["You are welcome."]
    assert staff.texts[-3:] == [
        ("assistant", "It is refunded."),
        ("user", "Thanks."),
        ("assistant", "You are welcome."),
    ]
    assert "flagged" not in clerk.model.requests[-1].text
    assert clerk.model.requests[-1].text.count("The blue one.") == 1
    assert window(url, trusted=True).say().texts == staff.texts


def test_a_customer_sees_only_the_conversation_and_cannot_approve(
    window, serving, clerk, refunds, runtime
):
    url = serving(clerk, allow=["ask"])
    customer = window(url).say("Refund order 7.")
    seen = [*customer.events, *customer.answer("The blue one.").events]
    assert (customer.interrupts, customer.state) == ([], {"status": "waiting"})

    [approval] = runtime.approvals(tenant="acme")
    approving = {"interruptId": approval.id, "status": "resolved", "payload": {"approved": True}}
    customer.begin(resume=[approving])
    assert "403" in customer.read().error
    assert (runtime.approvals(), refunds) == ([approval], [])

    run = runtime.get(approval.run_id).send("Staff note: a known fraud.")
    assert run.approve(approval.id).wait(30).status == "done"  # with no client connected
    returning = window(url).say()
    assert customer.say().texts == returning.texts
    assert returning.texts == [
        ("user", "Refund order 7."),
        ("assistant", "Let me look."),
        ("assistant", "Which card?"),
        ("user", "The blue one."),
        ("assistant", "It is refunded."),
    ]
    calls = [call["function"] for each in returning.messages for call in each.get("toolCalls", ())]
    assert calls == [{"name": name, "arguments": "{}"} for name in ("delegate", "ask", "refund")]
    everything = json.dumps([seen, customer.events, returning.events])
    for hidden in ("Find order", "flagged", "euros", "Ledger", "fraud", "orders", approval.id):
        assert hidden not in everything


def test_the_same_thread_id_is_another_thread_for_each_user_and_tenant(window, serving, runtime):
    url = serving(Agent("echo", model=ScriptedModel(lambda request: "Noted.")))
    window(url, user="ann").say("My PIN is 1234.")
    for other in ({"user": "bob"}, {"tenant": "globex"}, {"user": "bob", "trusted": True}):
        assert window(url, **other).say().messages == []
    assert window(url, user="bob").say("Hi.").texts == [("user", "Hi."), ("assistant", "Noted.")]
    assert window(url, user="ann").say().texts[0] == ("user", "My PIN is 1234.")
    assert len(runtime.runs()) == 2


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_client_comes_back_after_the_server_has_died(window, listening, spawn, tmp_path, ending):
    listener, url = listening

    def start():
        program = Path(__file__).with_name("dying_server.py")
        return spawn(program, listener.fileno(), pass_fds=[listener.fileno()])

    server = start()
    guest = window(f"{url}chat")
    guest.begin("A table, please.")
    assert guest.read(until="TEXT_MESSAGE_CONTENT").events[-1]["delta"] == "Your table is"
    server.send_signal(ending)
    server.wait()
    assert not guest.read().of("RUN_FINISHED")
    (tmp_path / "go").touch()
    start()
    assert guest.say().texts == [("user", "A table, please."), ("assistant", "It is booked.")]
    assert (tmp_path / "bookings").read_text() == "one\n"


def test_a_sub_agents_approval_suspends_it_and_one_decided_elsewhere_is_stale(
    window, serving, clerk, runtime, refunds
):
    script = {"lead": [delegate(a="Pay"), "Done."], "a": [call("refund", euros=5), "Paid."]}
    url = serving(Agent("boss", model=ScriptedModel(script), tools=clerk.tools))
    staff = window(url, trusted=True).say("Go.")
    [finished] = staff.of("SUBAGENT_FINISHED")
    assert finished["outcome"]["type"] == "suspended"
    assert staff.interrupts[0]["subagentRunId"] == finished["subagentRunId"]
    assert window(url, trusted=True).say().interrupts == staff.interrupts
    runtime.get(staff.state["run"]).reject(staff.interrupts[0]["id"])
    assert staff.answer({"approved": True}).of("CUSTOM")[0]["name"] == "stale"
    assert (staff.texts[-1], staff.interrupts, refunds) == (("assistant", "Done."), [], [])


def test_a_mended_answer_is_there_once_and_what_was_missed_is_in_its_place(
    window, serving, workspace
):
    script = [call("read", path="src/db.py"), "5 (src/db.py:9).", "5 (src/db.py:1).", "B.", "C."]
    url = serving(Agent("reader", model=ScriptedModel(script)), dir=workspace)
    phone = window(url).say("The pool?")
    assert phone.texts == [("user", "The pool?"), ("assistant", script[2])]
    window(url).say("b?")
    assert [text for _, text in phone.say("c?").texts[2:]] == ["b?", "B.", "c?", "C."]


def test_attachments_are_uploads_and_replace_no_file(window, serving, runtime):
    def attached(text):
        data = base64.b64encode(text.encode()).decode()
        source = {"type": "data", "value": data, "mimeType": "text/plain"}
        return {"type": "document", "source": source, "metadata": {"filename": "../lease.txt"}}

    grep = [call("grep", pattern="Rent"), lambda request: request.results[0]]
    url = serving(Agent("reader", model=ScriptedModel(grep * 2)), files={"lease.txt": "Rent: 1"})
    tenant = window(url).say([{"type": "text", "text": "Read it."}, attached("Rent: 2")])
    assert tenant.texts[0] == ("user", "Read it.\n\n[Attached: attachments/lease.txt]")
    assert sorted(tenant.say([attached("Rent: 3")]).texts[-1][1].splitlines()) == [
        "attachments/lease-2.txt:1:Rent: 3",
        "attachments/lease.txt:1:Rent: 2",
        "lease.txt:1:Rent: 1",
    ]


def test_odd_text_stays_text_and_an_output_hook_has_the_first_look(window, serving):
    class Mask(Hook):
        def on_output(self, text, context):
            return text.replace("4411", "****")

    odd = '<script>\x1b[2J\r\n\ndata: {"type":"RUN_ERROR"}\n\n\u2028\0\ud800'
    model = ScriptedModel([["It is 4411.", call("ls")], f"{odd} 4411"])
    customer = window(serving(Agent("odd", model=model, hooks=[Mask()]))).say(odd)
    assert customer.texts == [("user", odd), ("assistant", f"{odd} ****")]
    assert "4411" not in json.dumps(customer.events)


def test_only_a_trusted_client_is_told_why_a_run_has_failed(window, serving):
    def broken(request):
        raise RuntimeError("db7.internal is down")

    url = serving(Agent("broken", model=ScriptedModel(broken)))
    customer = window(url).say("Hello?", ending="RUN_ERROR")
    assert (customer.events[-1]["code"], "db7" in json.dumps(customer.events)) == ("failed", False)
    assert "db7" in window(url, trusted=True).say(ending="RUN_ERROR").events[-1]["message"]


def test_a_workflow_takes_one_message_and_gives_its_value(window, serving, runtime):
    class Quote(BaseModel):
        euros: float

    @workflow
    async def quote(ctx, request: str) -> Quote:
        await ctx.run("price", Agent(model=ScriptedModel(["Our margin is 90%."])), request)
        await ctx.approve("send", "Send the quote?")
        return Quote(euros=9.5)

    url = serving(quote)
    customer = window(url).say("A roof.")
    assert (customer.texts, customer.interrupts) == ([("user", "A roof.")], [])
    staff = window(url, trusted=True).say()
    assert ("assistant", "Our margin is 90%.") in staff.texts
    assert staff.interrupts[0]["reason"] == "confirmation"
    assert staff.answer({"approved": True}).result == customer.say().result == {"euros": 9.5}
    assert customer.texts[1:] == [("assistant", '{"euros": 9.5}')]
    customer.begin("And a door.")
    assert "409" in customer.read().error


def test_an_app_may_leave_all_work_to_workers(window, serving, runtime):
    agent = Agent("echo", model=ScriptedModel(["Hello."]))
    customer = window(serving(agent, concurrency=0))
    customer.begin("Hi.")
    customer.read(until="MESSAGES_SNAPSHOT")
    assert eventually(runtime.runs)[0].status == "queued"
    runtime.work(agent, until_idle=True)
    assert customer.read().texts[-1] == ("assistant", "Hello.")
