import base64
import itertools
import json
import sys
from contextlib import ExitStack

import httpx2
from script import Move
from support import everything_in

MOVES = [
    ("", [("read", {"path": "attachments/lease.txt"})]),
    ("", [("ask", {"question": "Which flat?"})]),
    ("", [("refund", {"euros": 900})]),
    ("It is refunded.", []),
    ("The rent is 900. " * 2000, []),
]
PEOPLE = {
    "ann": {"tenant": "acme", "user": "ann"},
    "sam": {"tenant": "acme", "user": "sam", "trusted": True},
    "gil": {"tenant": "globex", "user": "gil", "trusted": True},
}
numbers = itertools.count()


def decide(body):
    turn = sum(message["role"] == "assistant" for message in body["messages"])
    return Move("lead", str(turn), *MOVES[min(turn, 4)])


def data_of(lines):
    return (json.loads(line[6:]) for line in lines if line.startswith("data: "))


def chat(client, content=None, **more):
    said = [{"id": str(next(numbers)), "role": "user", "content": content}] if content else []
    given = {"threadId": "a", "runId": "r", "messages": said, **more}
    return list(data_of(client.post("/chat/", json=given).iter_lines()))


def lease(text):
    source = {"type": "data", "value": base64.b64encode(text).decode(), "mimeType": "text/plain"}
    return [{"type": "document", "source": source, "metadata": {"filename": "lease.txt"}}]


def first_event(client, kind, after=0):
    with client.stream("GET", "/events", headers={"Last-Event-ID": str(after)}) as response:
        return next(event for event in data_of(response.iter_lines()) if event["kind"] == kind)


def test_a_customer_chats_the_staff_approve_and_the_budget_ends_it(
    start, start_referee, port, tmp_path
):
    def client_of(key):
        headers = {"Authorization": f"Bearer {key}"}
        url = f"http://127.0.0.1:{port}"
        return httpx2.Client(base_url=url, headers=headers, timeout=60, trust_env=False)

    start_referee(decide=decide)
    uvicorn = [sys.executable, "-m", "uvicorn", "service:app", "--port", port]
    server = start(*uvicorn, port=port, API_KEYS=json.dumps(PEOPLE), MONTHLY_DOLLARS="0.5")
    with ExitStack() as stack:
        ann, sam, gil, stranger = (stack.enter_context(client_of(k)) for k in [*PEOPLE, "guess"])
        assert stranger.post("/chat/", json={}).status_code == 401
        [question] = chat(ann, lease(b"Zanzibar lease."))[-1]["outcome"]["interrupts"]
        assert "Zanzibar" in first_event(sam, "result")["data"]["text"]
        resume = [{"interruptId": question["id"], "status": "resolved", "payload": "The first."}]
        assert chat(ann, resume=resume)[-2]["snapshot"] == {"status": "waiting"}

        [approval] = sam.get("/approvals").json()
        path = f"/approvals/{approval['run_id']}/{approval['id']}"
        assert [each.post(path).status_code for each in (ann, gil, sam, sam)] == [
            403,
            404,
            204,
            404,
        ]
        asked = first_event(sam, "approval")
        assert first_event(sam, "answer", asked["cursor"])["data"]["text"] == "It is refunded."

        endings = (chat(ann, "And the rent?")[-1] for _ in range(20))
        stop = next(ending for ending in endings if ending["type"] == "RUN_ERROR")
        assert (stop["code"], "budget" in stop["message"]) == ("limit_reached", False)

        chat(gil, lease(b"Kumquat lease."))
        assert "Kumquat" in first_event(gil, "result")["data"]["text"]
        assert sam.delete("/account").status_code == 204
    server.terminate()
    server.wait(timeout=10)
    stored = everything_in(tmp_path / ".jitney")
    assert b"Kumquat" in stored and b"Zanzibar" not in stored
