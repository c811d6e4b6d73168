"""The secrets in an exception's text reach neither the model nor the store."""

import pytest
from support import call, journal

from jitney import Agent, Hook, ScriptedModel, ToolError
from jitney.agents.redaction import without_secrets

SECRET = "dummy4b1d9e7c20a6f3d85e1c"


@pytest.mark.parametrize(
    "text",
    [
        "cannot reach postgresql://shop:%s@db.test/shop",
        "redis://:p@ss/%s@db.test:6379 refused",
        "404 for url 'https://hooks.slack.com/services/T01/B02/%s'",
        "https://chat.test/bot123456:%s/getMe",
        "Command '['curl', '-u', 'ann:%s']' returned 7",
        "ALTER USER ann PASSWORD = '%s'",
        "[(b'authorization', b'Basic %s')]",
        "[('x-api-key', '%s')]",
        "No such key sk_test_%s",
        "https://%s@git.test/a.git",
        "403 for url 'https://a.test/v1?q=1&api_key=%s&n=2'",
        "https://a.test/b?X-Amz-Signature=%s",
        "host=db user=shop password=%s dbname=shop",
        "Server=db;Pwd=%s;",
        "Settings(db_password='two %s', port=1)",
        "{'user': 'shop', 'client_secret': '%s'}",
        '{"accessToken": "%s"}',
        "Command '['db', '--password', '%s']' returned 1",
        "Authorization: Basic %s",
        "{'Authorization': 'Bearer %s'}",
        "x-api-key: %s",
        "401 for url 'https://a.test/weather?q=Oslo&appid=%s'",
        "Command 'mysql -h db.test -u shop -p%s shop' returned 1",
        "Command '['mysqldump', '-ushop', '-p%s']' returned 2",
        "mariadb -p'two %s' shop",
        "bad key ghp_%s",
        f"-----BEGIN PRIVATE KEY-----\n{'A' * 64}\n%s\n-----END PRIVATE KEY-----",
        f"-----BEGIN PRIVATE KEY-----\n{'A' * 64}\n%s",
    ],
)
def test_a_secret_is_known_by_its_form(text):
    masked = without_secrets(f"{text % SECRET} (try again)")
    assert SECRET not in masked and "***" in masked and masked.endswith(" (try again)")
    assert without_secrets(masked) == masked


@pytest.mark.parametrize("header", ["x-api-key", "X-Auth-Token", "api-key"])
def test_the_key_in_a_header_needs_no_digit(header):
    assert without_secrets(f"{header}: dummyQwErTyUiOp failed") == f"{header}: *** failed"


def test_a_secret_is_known_as_the_value_of_a_variable(monkeypatch):
    monkeypatch.setenv("PGPASSWORD", SECRET)
    assert without_secrets(f"login as {SECRET} failed") == "login as *** failed"


@pytest.mark.parametrize(
    "text",
    [
        "Unexpected token: comma",
        "KeyError: 'password'",
        "Command 'docker run -u 1000:1000 app' returned 1",
        "Missing columns ('password', 'email')",
        "max_tokens=4096, key='price'",
        "http://a.test:8000/users/ann@b.test is gone",
        "ssh://git@a.test/b.git",
        "Give --password or --token.",
        "Command 'mysql -P3306 --port=3306 -p shop' returned 1",
        "Command '['mysql', '-p', 'shop']' returned 1",
        "Command 'docker run --name mysql -p3306:3306 mysql' returned 1",
        "x-api-key: missing",
    ],
)
def test_an_ordinary_message_is_left_alone(text):
    assert without_secrets(text) == text


@pytest.mark.parametrize("kind", [ConnectionError, ToolError])
@pytest.mark.parametrize("place", ["tool", "before_tool", "after_tool", "on_output"])
def test_no_exception_takes_one_to_the_model_the_store_or_the_log(runtime, caplog, place, kind):
    def fail(*_):
        raise kind(f"cannot reach postgresql://shop:{SECRET}@db.test")

    def orders() -> None:
        if place == "tool":
            fail()

    model = ScriptedModel([call("orders"), "One.", "Two.", "Three."])
    hook = type("Guard", (Hook,), {place: fail})()
    run = runtime.run(Agent(model=model, tools=[orders], hooks=[hook]), "Go")
    kept = str([model.requests, journal(run), run.reason, caplog.text])
    assert "shop:***@db.test" in kept and SECRET not in kept
