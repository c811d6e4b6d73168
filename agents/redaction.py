"""Taking secrets out of what an exception or a server said, before it is shown or stored."""

import os
import re
from collections.abc import Iterable

MAX_MESSAGE = 400
MASK = "***"

_SHORTEST = 8
"""A shorter value is too likely to be an ordinary word as well."""
_WORDS = (
    r"password|passwd|passphrase|pwd|secret|token|credentials?|signature"
    r"|(?:api|access|account|private|secret|subscription)[_-]?key"
)
_VARIABLE = re.compile(r"(?:^|_)(?:KEY|TOKEN|SECRET|PASS|PASSWD)$|PASSWORD$|APIKEY$")
_VALUE = r"""(?<=')[^'\n]+|(?<=")[^"\n]+"""
_FORMS = [
    re.compile(form)
    for form in (
        # A URL's password, which may hold an @ or a slash, or a token in place of its user.
        r"://[^\s/:@]{0,200}:(?!\d+(?:[/?#]|\s|$))(?P<secret>[^\s'\"]{1,500})@(?=[\w\[/])",
        r"://(?P<secret>[\w-]{20,500})@",
        r"(?i)[?&](?:key|sig|auth|code|app_?(?:id|key))=(?P<secret>[^&\s'\"]+)",
        # Addresses whose path is the secret.
        r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/(?P<secret>[\w/-]+)",
        r"/bot(?P<secret>\d+:[\w-]{20,})",
        # A setting, as in a query, a connection string or a command line.
        rf"(?i)(?:{_WORDS})=(?:\\?['\"])?(?P<secret>{_VALUE}|[^\s&;'\"]+)",
        rf"(?i)--(?:{_WORDS})(?:', '| )(?P<secret>[^\s'\"-][^\s'\"]{{5,}})",
        rf"(?i)(?:{_WORDS}) = ['\"](?P<secret>{_VALUE})",
        r"(?<![\w-])(?:-u|--user)(?:', '| )[\w.@-]{1,200}:(?!\d+\b)(?P<secret>[^\s'\"]+)",
        r"\b(?:mysql|mariadb)[^\n|;&]{0,500}?(?: -p['\"]?|, '-p)(?!\d+:\d)"
        rf"(?P<secret>{_VALUE}|[^\s'\"]+)",
        # An item of a dict or of JSON, and a header.
        rf"(?i)(?:{_WORDS}|cookie)['\"] ?: ?b?['\"](?P<secret>{_VALUE})",
        rf"(?i)(?:{_WORDS}): (?P<secret>(?=[\w+/.-]{{0,200}}\d)[\w+/=.-]{{12,}})",
        r"(?i)\b(?:api[_-]?key|x-[\w-]{0,30}(?:key|token)): ?(?P<secret>[\w+/=.-]{12,})",
        r"(?i)authorization(?:['\"]? ?[:=]|['\"],) ?b?['\"]?(?:basic|bearer|token) "
        r"(?P<secret>[^\s'\"]+)",
        r"(?i)\(b?'[\w-]{0,30}(?:api-key|-token)', b?'(?P<secret>[^'\n]+)",
        r"\bBearer (?P<secret>[\w.~+/=-]{16,})",
        # Keys that their issuers make easy to recognise.
        r"\b(?P<secret>sk-[\w*-]{8,}|(?:gh[opsur]|github_pat|[sr]k_(?:live|test)|hf)_\w{20,}"
        r"|(?:xox[abprs]|glpat)-[\w-]{16,}|AIza[\w-]{35}|eyJ[\w-]{8,400}\.eyJ[\w-]+\.[\w-]+)",
    )
]
# The header alone is not a key: code that parses keys holds it too.
_PRIVATE_KEY = re.compile(
    r"(?s)BEGIN [A-Z\d ]{0,30}PRIVATE KEY(?: BLOCK)?-----(?=.{0,200}?[A-Za-z\d+/]{60})"
    r"(?P<secret>.{0,20000}?(?=-----END )|.{0,200}?[A-Za-z\d+/]{60}[\w+/=\n\\]*)"
)


def without_secrets(text: str, secrets: Iterable[object] = ()) -> str:
    """An error's text with its passwords, tokens and keys masked, and nothing else changed.

    They are known by their form, or as the values of `secrets` or of variables such as `API_KEY`.
    """
    variables = (value for name, value in os.environ.items() if _VARIABLE.search(name))
    known = (each for each in (*secrets, *variables) if isinstance(each, str))
    for secret in sorted(known, key=len, reverse=True):
        if len(secret) >= _SHORTEST:
            text = text.replace(secret, MASK)
    for form in _FORMS:
        text = form.sub(_masked, text)
    return without_private_keys(text)


def holds_key(text: str) -> bool:
    return "PRIVATE KEY" in text and _PRIVATE_KEY.search(text) is not None


def without_private_keys(text: str) -> str:
    return _PRIVATE_KEY.sub(_masked, text) if "PRIVATE KEY" in text else text


def one_line(text: str, secrets: Iterable[object] = ()) -> str:
    """`text` made fit for a log. Servers echo keys, and URLs hold passwords."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", without_secrets(text, secrets))
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())[:MAX_MESSAGE]


def _masked(found: re.Match[str]) -> str:
    start, end = found.span("secret")
    return found.string[found.start() : start] + MASK + found.string[end : found.end()]
