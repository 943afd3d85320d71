"""Takes secrets out of settings and code before they are recorded, reported or sent to a tracker."""

import os
import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "[redacted]"
WORDS = r"token|secret|passw(?:or)?d|passphrase|credentials?|authorization|(?:api|access|private|secret)[_-]?key"
SECRET_NAME = re.compile(rf"(?i)(?:{WORDS})$")
SECRET_VARIABLE = re.compile(rf"(?i){WORDS}|_(?:key|pass|auth)$")
SHORTEST_SECRET = 8  # a variable's shorter value, such as `true`, would be found everywhere
GIVEN = r"""['"]?\]?\s*(?::\s*str\s*)?[=:,]\s*[bfr]?['"]"""  # in Python, between a name and its text

# Each pattern's first group stays, and the rest is hidden.
PATTERNS = [
    re.compile(r"""(://)[^\s/'"]+(?=@)"""),  # a URL's user and password
    re.compile(rf"""(?i)([?&][\w-]*(?:{WORDS}|key|sig|signature)=)[^\s&'"]+"""),
    re.compile(rf"""(?i)((?:{WORDS}){GIVEN})[^'"\n]+"""),
    re.compile(rf"(?i)(key{GIVEN})[\w+/=-]{{20,}}"),
    re.compile(r"(\bBearer )[\w.~+/=-]{8,}"),
    re.compile(r"()\b(?:(?:gh[pousr]_|github_pat_|glpat-|hf_|sk-|xox[a-z]-|wandb_v1_)[\w-]{20,}|AKIA[A-Z0-9]{16})"),
    re.compile(r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)[\s\S]*?(?=-----END|\Z)"),
]


def redact(value: Any) -> Any:
    """Hides text under a secret's name, text that looks like a secret, and the values of secret variables."""
    variables = (os.environ[name] for name in os.environ if SECRET_VARIABLE.search(name))
    return _redacted(value, "", [secret for secret in variables if len(secret) >= SHORTEST_SECRET])


def _redacted(value: Any, name: str, secrets: list[str]) -> Any:
    if isinstance(value, str):
        if value and SECRET_NAME.search(name):
            return HIDDEN
        for secret in secrets:
            value = value.replace(secret, HIDDEN)
        for pattern in PATTERNS:
            value = pattern.sub(rf"\1{HIDDEN}", value)
    elif isinstance(value, list):
        return [_redacted(part, name, secrets) for part in value]
    elif isinstance(value, Mapping):
        return {key: _redacted(part, key, secrets) for key, part in value.items()}
    return value
