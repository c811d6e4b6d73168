"""Which files are withheld unless the user allows secrets."""

import re
from functools import lru_cache
from itertools import pairwise

from jitney.agents.redaction import holds_key
from jitney.errors import ToolError

_FLAGS = re.VERBOSE | re.IGNORECASE | re.DOTALL
_BACKUP = r"(~|\.(bak|backup|old|orig|save|swp))?"
_NAME = re.compile(
    rf"""(
    # Histories of files, and of commands
    .*\.git | \.(hg|svn|jj|bzr) | \.(bash|zsh|python|psql|mysql|rediscli)_history
    | \.(sqlite|node_repl)_history
    # Folders of keys and logins
    | \.(ssh|gnupg|aws|kube|oci|password-store)
    # Variables
    | .*\.env | \.envrc | \.dev\.vars | \.env[._-](?!(.*\.)?(example|sample|template|dist)$).*
    | \.(flaskenv|Renviron|secrets) | local\.settings\.json
    # The logins of tools
    | [._]netrc | \.(pgpass|pg_service\.conf|my\.cnf|mylogin\.cnf|htpasswd|authinfo)
    | \.(pypirc|npmrc|git-credentials|dockercfg|dockerconfigjson|sentryclirc)
    | \.(vault-token|s3cfg|boto|passwd-s3fs|databrickscfg|terraformrc) | \.?vault[_-]pass(word)?
    | (.*\.)?kubeconfig(\.ya?ml)? | rclone\.conf | \.modal\.toml | credentials\.tfrc\.json
    | \.?(secrets|credentials)\.(json|toml|ya?ml) | client_secret.*\.json
    | application_default_credentials\.json | .*accessKeys\.csv
    | token\.(json|pickle) | service[_-]?account.*\.json | pip\.(conf|ini) | \.yarnrc(\.yml)?
    # Terraform keeps passwords in the clear
    | .*\.tfstate(\.\d+)? | .*\.tfvars(\.json)?
    # Keys
    | id_(rsa|dsa|ecdsa|ed25519)(_sk)? | master\.key
    | .*\.(p12|pfx|jks|jceks|keystore|ppk|kdbx|keytab|keychain(-db)?)
    ){_BACKUP}""",
    _FLAGS,
)
_IN_FOLDER = re.compile(
    rf"""(
    \.docker/config\.json | (containers|\.?composer|\.codex)/auth\.json
    | \.config/(gcloud|doctl|op|hub) | gh/hosts\.yml | glab-cli/config\.yml
    | \.azure/(accessTokens|msal_token_cache|service_principal_entries)\.\w+
    | (\.gem|\.cargo|git)/credentials | \.m2/settings(-security)?\.xml
    | \.?huggingface/(token|stored_tokens) | \.?kaggle/kaggle\.json | \.dbt/profiles\.yml
    | pypoetry/auth\.toml | credentials/\w+\.key | age/keys\.txt
    | github-copilot/(hosts|apps)\.json | \.fly/config\.yml
    | \.snowflake/(connections|config)\.toml | \.gradle/gradle\.properties
    ){_BACKUP}""",
    _FLAGS,
)


class Withheld(ToolError):
    """The error for a file that may hold secrets."""

    def __init__(self, path: str) -> None:
        super().__init__(
            f"{path} is withheld, as it may hold secrets. The user can pass --allow secrets."
        )


@lru_cache(maxsize=2**14)  # a tree repeats its names, and each walk asks again
def is_secret(folder: str, name: str) -> bool:
    """Whether the entry `name` of a folder that is named `folder` is withheld."""
    return bool(_NAME.fullmatch(name) or _IN_FOLDER.fullmatch(f"{folder}/{name}"))


def is_secret_path(path: str) -> bool:
    """Whether `path` is withheld, or lies in a folder that is."""
    return any(is_secret(folder, name) for folder, name in pairwise(["", *path.split("/")]))


def has_key(data: bytes) -> bool:
    """Whether the bytes hold a PEM private key, in any encoding that text is saved in."""
    if data.startswith(b"\x7fELF"):  # a program's table of strings can look like one
        return False
    data = data.replace(b"\0", b"")
    return b"PRIVATE KEY" in data and holds_key(data.decode("latin-1"))
