import gzip

import pytest

from jitney import ToolError
from jitney.agents.files.secrets import Withheld, is_secret_path
from jitney.agents.files.workspace import Workspace

KEY = f"-----BEGIN RSA PRIVATE KEY-----\n{'Qk9EWQ' * 12}\n-----END RSA PRIVATE KEY-----\n"
WITHHELD = """.docker/config.json home/.kube/config infra/terraform.tfstate.backup prod.tfvars
.vault-token .config/gcloud/credentials.db .config/gh/hosts.yml .cargo/credentials.toml .env~
.streamlit/secrets.toml config/master.key mirror.git/packed-refs .hg/store/a .bash_history"""
SHOWN = """config.json .docker/Dockerfile hosts.yml main.tf secrets.py credentials.py .env.example
docs/credentials.md .config/app.toml .github/ci.yml .gitignore .cargo/config.toml id_rsa.pub"""


def test_credentials_are_withheld_from_every_tool_and_files_like_them_are_not(make):
    tools = make(dict.fromkeys(WITHHELD.split(), "is hidden") | dict.fromkeys(SHOWN.split(), "is"))
    for path in WITHHELD.split():
        assert "withheld" in tools.error("read", path=path)
        assert is_secret_path(path)
    found = [row.partition(":")[0] for row in tools("grep", pattern="is").split("\n")]
    assert found == sorted(SHOWN.split())


def test_a_workspace_that_is_a_tools_own_folder_keeps_its_login(tmp_path):
    (tmp_path / ".docker").mkdir()
    (tmp_path / ".docker/config.json").write_text("{}")
    workspace = Workspace.on_disk(tmp_path / ".docker")
    assert workspace.withheld() == ["config.json"] and not workspace.has("config.json")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.py", KEY.encode()),
        ("a.txt", KEY.encode("utf-16")),
        ("a.gz", gzip.compress(KEY.encode())),
    ],
    ids=["plain", "wide", "packed"],
)
def test_the_bytes_of_a_file_with_a_key_are_withheld(make, name, data):
    with pytest.raises(Withheld):
        make({name: data}).workspace.real_bytes(name)
    assert make(secrets=True).workspace.real_bytes(name) == data


def test_a_file_that_cannot_be_checked_is_masked_until_it_can(make, monkeypatch):
    def unreadable(path):
        raise ToolError("Permission denied.")

    workspace = make({"a.py": "plain", "tool": b"\x7fELF" + KEY.encode()}).workspace
    with monkeypatch.context() as patch:
        patch.setattr(workspace.source, "read_large", unreadable)
        assert "a.py" in workspace.withheld()
    assert workspace.withheld() == []
