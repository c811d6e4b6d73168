"""The files in which frameworks and tools keep logins are withheld, and their neighbours not."""

import pytest

from jitney.agents.files.secrets import is_secret_path


@pytest.mark.parametrize(
    ("withheld", "shown"),
    [
        ("app/.flaskenv", "app/flaskenv.py"),
        (".Renviron", ".Rprofile"),
        (".secrets/db", ".secrets.baseline"),
        ("api/local.settings.json", "api/settings.json"),
        (".sqlite_history", "sqlite_history.md"),
        (".modal.toml", "modal.toml"),
        (".config/github-copilot/apps.json", "apps.json"),
        (".fly/config.yml", "fly.toml"),
        (".snowflake/connections.toml", "connections.toml"),
        (".gradle/gradle.properties", "gradle.properties"),
        ("token.json", "tokens.json"),
        ("token.pickle", "token.py"),
        ("keys/service-account-prod.json", "k8s/service-account.yaml"),
        ("serviceAccountKey.json", "services.json"),
        (".config/pip/pip.conf", "pipeline.conf"),
        (".yarnrc.yml", "yarn.lock"),
    ],
)
def test_a_login_is_withheld_and_its_neighbour_is_not(withheld, shown):
    assert is_secret_path(withheld) and not is_secret_path(shown)
