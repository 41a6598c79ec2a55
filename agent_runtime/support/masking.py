"""Keeps keys out of errors, records and displays."""

import base64
import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from agent_runtime.support.key_encodings import MAX_REMEMBERED, SHORTEST_KEY, patterns_for

MASK = "***"

_SHORTEST_VARIABLE = 8

_SECRET_HEADER = re.compile("auth|key|token|secret|cookie|password|signature", re.IGNORECASE)
_SECRET_FIELD = re.compile(
    "api.?key|secret|password|(access|auth|api|bearer).?token|^token$|authorization", re.IGNORECASE
)
# For the name of a variable or of a URL's parameter, once it is written as lower_case_words.
_SECRET_WORD = (
    r"(^|_)((api|access|secret|app)?keys?|[a-z]*token|secret|credentials?|\w*password|passwd"
    r"|passphrase|pass|(?<=_)pwd|auth|authorization|pat|sig|signature|appid)_?\d*"
)
_SECRET_NAME = re.compile(rf"{_SECRET_WORD}(_|$)")
_SURELY_SECRET_NAME = re.compile(rf"{_SECRET_WORD}$|password|api_?key")
_HARMLESS_NAME = re.compile(
    r"_(file|path|dir|url|uri|endpoint|host|name|env|sock|type|mode|header|user|limit)$"
    r"|(^|_)(sort|primary|foreign|partition|cache|public|page|next|eos|bos|pad)_(key|token)"
)
_ORDINARY = re.compile(r"[A-Z]?[a-z]{0,15}|[A-Z]{0,15}|[\d.,]{0,11}")

_RANDOM_RUN = re.compile(r"(?=[A-Za-z]{0,99}\d)(?=\d{0,99}[A-Za-z])[A-Za-z\d]{8}|[A-Za-z]{20}")
_SETTING = re.compile(r"""([\w.-]{1,64})"?(?:=|: ?")([^;&"]+)""")  # in a URL, a DSN or JSON
_PROVIDERS_KEY = re.compile(
    r"\b(?:(?:sk|gsk|xai|hf|gh[pos]|tvly|xox[bp])[-_]|AIza|(?<=/)bot\d{1,12}:)"
    r"(?=[\w-]{0,99}\d)[\w-]{20,}"
)

_URL_QUERY = re.compile(r"([?&](?!api-version=)([^=&]*)=)([^&]*)")
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,256}:)([^\s/]{1,512})(?=@)")
_URL_TOKEN = re.compile(r"(://)([\w-]{20,512})(?=(:[^\s/@]{0,512})?@)")
_URL_PARAMETER = re.compile(r"""([?&;]([\w.-]{1,64})=)([^\s&#'"<>\\)]+)""")
_SCHEME_AND_TOKEN = re.compile(r"\b((?:Bearer|Basic) +)((?=[a-z]*[\dA-Z_-])[\w.~+/=-]{16,})")
_HEADER_IN_TEXT = re.compile(
    r"""((?:authorization|api.?key|subscription.key|secret(?:.key)?|password
          |(?:access|auth|api|session|security|private|refresh|subscription).?token)
        (?:\\?["'][:,]|[:=])[ ]{0,4}(?:b?\\?["'])?(?:(?:bearer|basic|token|key)[ ]+)?)
        ([\w.~+/=%!@$*-]{6,})""",
    re.IGNORECASE | re.VERBOSE,
)
_COOKIE_IN_TEXT = re.compile(r"""(cookie\\?["']?[:,] ?b?\\?["']?)([\w.-]+=[^\r\n"'\\]+)""", re.I)


_remembered: dict[str, None] = {}


def remember_secrets(*secrets: str | None) -> None:
    """From now on, `masked` hides these keys wherever they turn up in this process."""
    for secret in secrets:
        if secret and not _ORDINARY.fullmatch(secret):
            _remembered[secret.strip()] = None
    for oldest in list(_remembered)[:-MAX_REMEMBERED]:
        _remembered.pop(oldest, None)


def masked(text: str, secrets: Iterable[str] = ()) -> str:
    """An error's text without any key. Mask a text before cutting it, as a cut can split a key.

    It hides `secrets`, the remembered keys and the values of variables that are named like
    secrets, however they are encoded. It also hides whatever stands in the place of a credential
    in a URL or a header.
    """
    known = known_secrets(*secrets)
    text = _PROVIDERS_KEY.sub(MASK, hide(text, known))
    text = _without_ends(text, known)
    for place in (_URL_TOKEN, _URL_PASSWORD, _SCHEME_AND_TOKEN, _COOKIE_IN_TEXT):
        text = place.sub(rf"\1{MASK}", text)
    text = _URL_PARAMETER.sub(_masked_parameter, text)
    return _HEADER_IN_TEXT.sub(_masked_header, text)


def _without_ends(text: str, secrets: Sequence[str]) -> str:
    """Libraries shorten a long value in their errors, which leaves a key's start and its end."""
    for secret in secrets:
        start = secret[:16]
        end = secret[-12:]
        if len(secret) < 20 or not _RANDOM_RUN.search(secret):
            continue
        if start in text:
            text = re.sub(rf"{re.escape(start)}[\w+/=-]*", MASK, text)
        if end in text:
            text = re.sub(rf"[\w+/-]{{0,100}}{re.escape(end)}", MASK, text)
    return text


def without_secrets(text: str, secrets: Iterable[str] = ()) -> str:
    """Like `masked`, but it hides only known keys, and so suits text that is not an error."""
    return hide(text, known_secrets(*secrets))


def known_secrets(*more: str) -> tuple[str, ...]:
    """The remembered keys and those in the environment, as they are now, for `hide`."""
    known = {*more, *_remembered, *_environment_secrets()}
    usable = [secret for secret in known if len(secret) >= SHORTEST_KEY]
    return tuple(sorted(usable, key=len, reverse=True))  # one key may begin with another


def hide(text: str, secrets: Sequence[str]) -> str:
    """The text without these keys, however they are encoded. It is quick where there is none."""
    for secret in secrets:
        for telltale, pattern in patterns_for(secret):
            if telltale in text:
                text = re.sub(pattern, MASK, text)
    return text


def is_secret_name(name: str) -> bool:
    """Whether a variable or a URL's parameter is named like one that holds a key."""
    words = _as_words(name)
    return bool(_SECRET_NAME.search(words)) and not _HARMLESS_NAME.search(words)


def _as_words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", "_", name).lower()


def _masked_parameter(found: re.Match[str]) -> str:
    before, name, value = found.groups()
    if is_secret_name(name) and len(value) >= SHORTEST_KEY:
        return before + MASK
    return found[0]


def _masked_header(found: re.Match[str]) -> str:
    before, value = found.groups()
    if _ORDINARY.fullmatch(value.rstrip(".!")):  # as in "api_key: required"
        return found[0]
    return before + MASK


def _environment_secrets() -> Iterator[str]:
    for name, value in list(os.environ.items()):
        yield from _secrets_in_variable(name, value)


@functools.lru_cache(maxsize=4096)
def _secrets_in_variable(name: str, value: str) -> list[str]:
    found = [password for _, password in _URL_PASSWORD.findall(value)]
    parts = [token for _, token, _ in _URL_TOKEN.findall(value)]
    parts += [text for setting, text in _SETTING.findall(value) if is_secret_name(setting)]
    if "WEBHOOK" in name.upper():
        parts.append(value.rpartition("/")[2])
    found += filter(_RANDOM_RUN.search, parts)
    # AUTH_DOMAIN and KEY_PREFIX hold ordinary text, which must stay in a tool's results.
    is_sure = _SURELY_SECRET_NAME.search(_as_words(name)) or _RANDOM_RUN.search(value)
    if is_secret_name(name) and is_sure and not os.path.exists(value):
        found.append(value.strip())
        if not value.startswith("{"):  # several keys
            found += re.split(r"[,\s]+", value)
    return [
        secret
        for secret in found
        if len(secret) >= _SHORTEST_VARIABLE and not _ORDINARY.fullmatch(secret)
    ]


def header_secrets(headers: Mapping[str, str | None]) -> list[str]:
    secrets = []
    for name, value in headers.items():
        if value and _SECRET_HEADER.search(name):
            scheme, _, token = value.rpartition(" ")
            secrets.append(token)
            if scheme.lower() == "basic":
                secrets += _basic_password(token)
            if "cookie" in name.lower():
                secrets += re.findall(r"=([^;\s]+)", value)
    return secrets


def _basic_password(token: str) -> list[str]:
    try:
        user, _, password = base64.b64decode(token).decode().partition(":")
    except ValueError:
        return []
    return [password or user]


def masked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    shown = dict(headers)
    for name, value in headers.items():
        if _SECRET_HEADER.search(name):
            shown[name] = f"Bearer {MASK}" if value.startswith("Bearer ") else MASK
    return shown


def masked_fields(value: Any) -> Any:
    """A request's fields, without the values of those that are named like secrets."""
    if isinstance(value, list):
        return [masked_fields(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {name: _masked_field(str(name), item) for name, item in value.items()}


def _masked_field(name: str, value: Any) -> Any:
    if _SECRET_FIELD.search(name):
        return MASK
    # A provider's tool for an MCP server has that server's URL and headers.
    if name == "headers" and isinstance(value, dict):
        return masked_headers({str(header): str(text) for header, text in value.items()})
    if name.endswith("url") and isinstance(value, str):
        return masked_url(value)
    return masked_fields(value)


def field_secrets(value: Any, name: str = "") -> Iterator[str]:
    """The keys among a request's fields."""
    if isinstance(value, list):
        for item in value:
            yield from field_secrets(item, name)
    elif isinstance(value, dict):
        if name == "headers":
            yield from header_secrets({str(k): v for k, v in value.items() if isinstance(v, str)})
        for inner_name, item in value.items():
            yield from field_secrets(item, str(inner_name))
    elif isinstance(value, str) and _SECRET_FIELD.search(name):
        yield value
    elif isinstance(value, str) and name.endswith("url"):
        yield from url_secrets(value)


def client_secrets(client: object) -> list[str]:
    """The keys that a client of the openai or anthropic package holds."""
    names = (
        "api_key",
        "auth_token",
        "access_token",
        "_azure_ad_token",
        "aws_secret_key",
        "aws_session_token",
    )
    values = [getattr(client, name, None) for name in names]
    return [value for value in values if isinstance(value, str)]


def masked_url(url: str) -> str:
    """The URL without its password and the values of its query, any of which may be a key."""
    url = _URL_PASSWORD.sub(rf"\1{MASK}", url)
    return _URL_QUERY.sub(rf"\1{MASK}", url)


def url_secrets(url: str) -> list[str]:
    """The URL's password, and the values of its query that are named or shaped like keys."""
    secrets = [password for _, password in _URL_PASSWORD.findall(url)]
    for _, name, value in _URL_QUERY.findall(url):
        if is_secret_name(name) or len(value) >= 16:
            secrets.append(value)
    return secrets


def query_values(url: str) -> list[str]:
    """Every value that `masked_url` hides in the URL's query."""
    return [value for _, _, value in _URL_QUERY.findall(url)]
