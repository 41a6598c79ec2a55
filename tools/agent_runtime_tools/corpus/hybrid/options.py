"""The toolkit's options for hybrid search, checked before anything is indexed."""

from typing import NamedTuple

from agent_runtime import UsageError
from agent_runtime_tools.options import check_installed

LOCAL = "local:"

_LOCAL_MODULES = ("ctranslate2", "huggingface_hub", "safetensors", "tokenizers")


class HybridOptions(NamedTuple):
    embeddings: str | None
    embeddings_url: str | None
    embeddings_api_key_env: str | None
    query_prefix: str | None
    passage_prefix: str | None
    reranker: str | None

    @property
    def is_on(self) -> bool:
        return bool(self.embeddings or self.reranker)

    def check(self) -> None:
        is_local = (self.embeddings or "").startswith(LOCAL)
        for name in ("embeddings_url", "embeddings_api_key_env", "query_prefix", "passage_prefix"):
            if getattr(self, name) is None:
                continue
            if not self.embeddings:
                raise UsageError(f"corpus.{name} needs corpus.embeddings, the model's name")
            if is_local and name.startswith("embeddings"):
                raise UsageError(
                    f"corpus.{name} is for an endpoint, but corpus.embeddings starts with "
                    f"{LOCAL!r}; remove one of the two"
                )
        if self.reranker and not self.reranker.startswith(LOCAL):
            raise UsageError(f"corpus.reranker must be a local model; write {LOCAL}{self.reranker}")
        if self.is_on:
            check_installed("numpy", extra="hybrid")
        if is_local or self.reranker:
            check_installed(*_LOCAL_MODULES, extra="hybrid")
