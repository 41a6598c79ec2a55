"""Where a model is served."""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from msgspec import Struct

from agent_runtime.errors import UsageError
from agent_runtime.protocols.profile import Profile
from agent_runtime.support.masking import masked_url
from agent_runtime.support.options import convert

BaseUrl = str | Sequence[str | Mapping[str, str]]

_ENDPOINT_PATH = re.compile(r"/(chat/completions|completions|responses|messages)$")
_IS_LOCAL = re.compile(r"(localhost|[\d.]+|\[.*\]|[^./:]+)(:\d+)?(/|$)|[^/]*:(?!443\b)\d+")


class Endpoint(Struct, frozen=True):
    """A base URL, and the model's name there if it differs."""

    url: str
    name: str = ""

    def join(self, path: str) -> str:
        base, mark, query = self.url.partition("?")
        return f"{base}{path}{mark}{query}"


def read_endpoints(given: BaseUrl, name: str, profile: Profile) -> list[Endpoint]:
    entries: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    endpoints = []
    for entry in entries:
        typed = Endpoint(entry) if isinstance(entry, str) else convert(entry, Endpoint, "base_url")
        endpoints.append(Endpoint(_base_url(typed.url, profile), typed.name or name))
    return list(dict.fromkeys(endpoints))


def _base_url(typed: str, profile: Profile) -> str:
    url = typed.strip()
    if re.search(r",\s*https?://|:\d+(/v1/?)?,", url.partition("?")[0]):
        raise UsageError(
            "a base URL holds several addresses; for replicas, repeat --base-url or give a list"
        )
    if "://" not in url:
        # A bare host gets plain HTTP only if it looks like a machine of the user's own.
        url = f"http://{url}" if _IS_LOCAL.match(url) else f"https://{url}"
    if "@" in url.partition("://")[2].partition("/")[0]:
        raise UsageError(
            "a base URL must not hold a password; "
            "send it as an Authorization header in extra_headers"
        )
    if not _is_valid(url):
        raise UsageError(
            f"{masked_url(typed)!r} is not a base URL such as http://localhost:8000/v1"
        )
    parts = urlsplit(url)
    path = _base_path(parts.path.rstrip("/"), profile)
    return urlunsplit((parts.scheme, parts.netloc, path, parts.query, ""))


def _is_valid(url: str) -> bool:
    try:
        parts = urlsplit(url)
        lacks_port = parts.port == 0 or parts.netloc.endswith(":")  # as from an unset $PORT
    except ValueError:
        return False
    if lacks_port or re.search(r"\s", url):
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname)


def _base_path(path: str, profile: Profile) -> str:
    if _ENDPOINT_PATH.search(path):
        return _ENDPOINT_PATH.sub("", path)
    if profile.protocol == "messages" and not path.endswith("/v1"):
        return f"{path}/v1"  # providers publish these URLs for Anthropic's SDK, which adds it
    return path or profile.base_path
