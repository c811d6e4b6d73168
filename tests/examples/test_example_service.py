import json
import sys

import httpx2
from script import Move
from support import everything_in

MOVES = [
    ("", [("read", {"path": "lease.txt"})]),
    ("", [("ask", {"question": "Which flat?"})]),
    ("It ends in May.", []),
    ("The rent is 900. " * 2000, []),
]


def decide(body):
    turn = sum(message["role"] == "assistant" for message in body["messages"])
    return Move("lead", str(turn), *MOVES[min(turn, 3)])


def events(client, after=None):
    headers = {"Last-Event-ID": after} if after else {}
    with client.stream("GET", "/chats/a/events", headers=headers) as response:
        event = {}
        for line in response.iter_lines():
            name, _, value = line.partition(": ")
            if name:
                event[name] = value
            elif event:
                yield event
                event = {}


def data_of(seen, kind):
    return [json.loads(event["data"])["data"] for event in seen if event["event"] == kind]


def test_two_tenants_upload_chat_answer_a_question_run_out_of_budget_and_erase(
    start, start_referee, port, tmp_path
):
    def client_of(key):
        headers = {"Authorization": f"Bearer {key}"}
        url = f"http://127.0.0.1:{port}"
        return httpx2.Client(base_url=url, headers=headers, timeout=60, trust_env=False)

    def upload(client, chat, text, name="lease.txt"):
        message = {"message": "When does it end?"}
        return client.put(f"/chats/{chat}", data=message, files={"files": (name, text)}).status_code

    start_referee(decide=decide)
    settings = {"API_KEYS": json.dumps({"k1": "acme", "k2": "globex"}), "MONTHLY_DOLLARS": "0.5"}
    uvicorn = [sys.executable, "-m", "uvicorn", "service:app", "--port", port]
    server = start(*uvicorn, port=port, **settings)
    with client_of("k1") as acme, client_of("k2") as globex, client_of("guess") as stranger:
        assert [upload(acme, "a", b"Zanzibar lease.") for _ in "12"] == [202, 202]
        assert [upload(acme, "b", b"", "../up"), upload(stranger, "a", b"")] == [400, 401]
        dropped = events(acme)
        seen = [next(dropped), next(dropped)]
        dropped.close()
        seen += events(acme, after=seen[-1]["id"])
        assert data_of(seen, "reply")[0]["calls"][0]["arguments"] == {"path": "lease.txt"}
        assert data_of(seen, "result")[0]["error"] is False

        [question] = acme.get("/chats/a").json()["questions"]
        answering = (f"/chats/a/questions/{question['id']}", {"text": "The first."})
        assert question["text"] == "Which flat?"
        for path in ("/chats/a", "/chats/a/events", "/chats/acme:a"):
            assert globex.get(path).status_code == 404
        assert [c.post(answering[0], json=answering[1]).status_code for c in (globex, acme)] == [
            404,
            204,
        ]
        seen += events(acme, after=seen[-1]["id"])
        assert seen == list(events(acme))
        assert "".join(piece["text"] for piece in data_of(seen, "text")) == "It ends in May."

        for _ in range(20):
            acme.post("/chats/a/messages", json={"text": "And the rent?"})
            seen += events(acme, after=seen[-1]["id"])
            if (chat := acme.get("/chats/a").json())["status"] != "done":
                break
        assert (chat["status"], "budget of $0.50 a month" in chat["reason"]) == ("stopped", True)
        assert 0.1 < (spent := acme.get("/account").json()["spent"]) <= 0.5

        assert upload(globex, "a", b"Kumquat lease.") == 202
        assert list(events(globex)) and acme.delete("/account").status_code == 204
        assert (acme.get("/chats").json(), acme.get("/account").json()["spent"]) == ([], spent)
        assert [(c["chat"], c["status"]) for c in globex.get("/chats").json()] == [("a", "waiting")]
    server.terminate()
    server.wait(timeout=10)
    stored = everything_in(tmp_path / ".jitney")
    assert b"Kumquat" in stored and b"Zanzibar" not in stored
