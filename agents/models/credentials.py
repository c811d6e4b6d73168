"""Whether Anthropic's SDK will find a key, a profile or a workload identity."""

import os

from jitney.agents.redaction import one_line
from jitney.errors import UsageError


def has_credentials(*, named_only: bool = False) -> bool:
    """With `named_only`, a profile counts only if the environment names it.

    Raises UsageError for a profile that is broken.
    """
    if _is_set("API_KEY", "AUTH_TOKEN"):
        return True
    # The SDK takes seconds to import, so it is asked only where it might find something.
    is_named = _is_set("PROFILE", "FEDERATION_RULE_ID")
    if not is_named and (named_only or not _has_profiles()):
        return False
    import anthropic

    try:
        return anthropic.default_credentials() is not None
    except anthropic.AnthropicError as error:
        cause = one_line(str(error))
        raise UsageError(f"Anthropic's credentials cannot be loaded: {cause}") from None


def _is_set(*names: str) -> bool:
    return any(os.environ.get(f"ANTHROPIC_{name}", "").strip() for name in names)


def _has_profiles() -> bool:
    folders = (os.path.expanduser("~/.config/anthropic"), os.path.expandvars("%APPDATA%/Anthropic"))
    return _is_set("CONFIG_DIR") or any(map(os.path.isdir, folders))
