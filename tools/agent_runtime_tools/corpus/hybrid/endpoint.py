"""Embeddings from an endpoint that speaks OpenAI's /embeddings."""

import functools
import json
import os
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qsl

import numpy as np
import openai

from agent_runtime import ToolUnavailableError, UsageError
from agent_runtime.support.masking import masked, masked_url, remember_secrets, url_secrets
from agent_runtime_tools.corpus.hybrid.embedder import Vectors, of_length_one, usual_prefixes
from agent_runtime_tools.corpus.hybrid.vector_cache import VectorCache, is_same_model

OPENAI = "openai:"
TIMEOUT_SECONDS = 120
RETRIES = 3
SHORTEST_SPLIT = 100  # characters. A server that refuses less has another reason than length

# A name and an address do not say which model answers, but its vector for this text does.
_PROBE = "Seven quiet ferries crossed the lake before 9:40."
_TOO_MUCH = re.compile(r"too (long|large|many)|exceed|maximum|less than|larger than|at most", re.I)


class _TooMuch(ToolUnavailableError):
    """The request had more texts, or longer ones, than the server takes."""


class EndpointEmbedder:
    def __init__(self, name: str, url: str | None, key_env: str | None, cache: VectorCache) -> None:
        self._model = name.removeprefix(OPENAI)
        self._client = _client(name, url, key_env)
        self._address = masked(masked_url(str(self._client.base_url)))
        self._probe = self._request([_PROBE])[0]
        self.dimensions = len(self._probe)
        self.identity = cache.identity_of(f"{self._address} {self._model}", self._probe)
        self.version = f"{self._model} of {self.dimensions}"
        self.prefixes = usual_prefixes(self._model)

    def reads(self, text: str) -> bool:
        return True  # its vocabulary is not known

    def embed(self, texts: Sequence[str]) -> Vectors:
        try:
            vectors = self._request([_PROBE, *texts])
        except _TooMuch:
            if len(texts) == 1 and len(texts[0]) < SHORTEST_SPLIT:
                raise
            return self._in_halves(texts)
        if not is_same_model(vectors[0], self._probe):
            problem = "now answers with another model than the corpus was embedded with"
            raise self._outage(problem, retryable=False)
        return vectors[1:]

    def _in_halves(self, texts: Sequence[str]) -> Vectors:
        if len(texts) > 1:
            middle = len(texts) // 2
            return np.concatenate([self.embed(texts[:middle]), self.embed(texts[middle:])])
        [text] = texts
        middle = len(text) // 2
        return of_length_one(self.embed([text[:middle]]) + self.embed([text[middle:]]))

    def _request(self, texts: list[str]) -> Vectors:
        try:
            reply = self._client.embeddings.with_raw_response.create(
                model=self._model, input=texts, encoding_format="float"
            )
        except openai.APIStatusError as error:
            status = error.status_code
            problem = f"answered {status}: {' '.join(masked(error.response.text).split())[:300]}"
            # llama.cpp's server answers 500 to a text that is too long.
            if status == 413 or (status in (400, 422, 500) and _TOO_MUCH.search(problem)):
                raise _TooMuch(str(self._outage(problem)), retryable=False) from None
            raise self._outage(problem, retryable=status in (408, 429) or status >= 500) from None
        except openai.APIError as error:
            raise self._outage(f"does not answer ({masked(str(error))})") from None
        try:
            return _vectors(json.loads(reply.content), len(texts))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self._outage("did not answer with one vector for each text") from None

    def _outage(self, problem: str, *, retryable: bool = True) -> ToolUnavailableError:
        text = f"the embeddings endpoint {self._address} {problem}"
        return ToolUnavailableError(text, retryable=retryable)


def _vectors(body: Any, count: int) -> Vectors:
    by_index = {item.get("index", at): item["embedding"] for at, item in enumerate(body["data"])}
    vectors = np.array([by_index[index] for index in range(count)], dtype=np.float32)
    is_whole = vectors.ndim == 2 and len(by_index) == count
    if not (is_whole and np.isfinite(vectors).all() and vectors.any(axis=1).all()):
        raise ValueError
    return of_length_one(vectors)


def _client(name: str, url: str | None, key_env: str | None) -> openai.OpenAI:
    """OpenAI's key goes to no other address, unless the user names its variable."""
    if url is None and not name.startswith(OPENAI):
        raise UsageError(
            f"corpus.embeddings: write local:{name} to run it here, {OPENAI}{name} for OpenAI's "
            "API, or name its endpoint in corpus.embeddings_url"
        )
    if url is not None and not re.match(r"https?://[^/\s]", url):
        raise UsageError("corpus.embeddings_url must start with http:// or https://")
    variable = key_env or ("OPENAI_API_KEY" if url is None else None)
    key = os.environ.get(variable, "").strip() if variable else "none"
    if not key:
        # A key that was given in place of its variable's name must not be shown.
        is_name = re.fullmatch(r"[A-Z][A-Z_0-9]*", variable or "")
        shown = variable if is_name else "that corpus.embeddings_api_key_env names"
        raise UsageError(f"corpus.embeddings needs a key in the environment variable {shown}")
    if not (key.isascii() and key.isprintable()):
        raise UsageError("the key for corpus.embeddings is not one line of ASCII; copy it again")
    remember_secrets(key, *url_secrets(url or ""))
    make = functools.partial(
        openai.OpenAI, api_key=key, timeout=TIMEOUT_SECONDS, max_retries=RETRIES
    )
    if url is None:
        return make()
    address, _, query = url.partition("?")
    headers: dict[str, Any] = dict.fromkeys(_headers_for_openai(), openai.omit)
    return make(
        base_url=address.rstrip("/").removesuffix("/embeddings"),
        default_headers=headers | {"Authorization": f"Bearer {key}"},
        default_query=dict(parse_qsl(query)),
    )


def _headers_for_openai() -> list[str]:
    """Those that the SDK fills from OpenAI's variables."""
    custom = re.findall(r"^\s*([^:\n]+?)\s*:", os.environ.get("OPENAI_CUSTOM_HEADERS", ""), re.M)
    return ["OpenAI-Organization", "OpenAI-Project", *custom]
