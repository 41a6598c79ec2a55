"""Builds the ranker that the toolkit's options ask for."""

from pathlib import Path

from agent_runtime_tools.corpus.cache import Corpus, private_folder
from agent_runtime_tools.corpus.hybrid.dense import DenseIndex
from agent_runtime_tools.corpus.hybrid.embedder import Embedder, Prefixes
from agent_runtime_tools.corpus.hybrid.fusion import HybridRanker
from agent_runtime_tools.corpus.hybrid.options import LOCAL, HybridOptions
from agent_runtime_tools.corpus.hybrid.vector_cache import VectorCache


def hybrid_ranker(corpus: Corpus, options: HybridOptions) -> tuple[HybridRanker, str]:
    """The ranker, and what it adds to the tools' version."""
    folder = private_folder(corpus.cache / "models")
    dense = reranker = None
    version = ""
    if options.reranker:
        from agent_runtime_tools.corpus.hybrid.local import Reranker

        reranker = Reranker(options.reranker.removeprefix(LOCAL), folder)
        version += f", reranker {reranker.version}"
    if options.embeddings:
        cache = VectorCache(folder)
        embedder = _embedder(options.embeddings, options, folder, cache)
        usual = embedder.prefixes
        prefixes = Prefixes(
            usual.query if options.query_prefix is None else options.query_prefix,
            usual.passage if options.passage_prefix is None else options.passage_prefix,
        )
        dense = DenseIndex(corpus, embedder, prefixes, cache)
        version += f", embeddings {embedder.version} after {tuple(prefixes)}"
    return HybridRanker(corpus.index, dense, reranker), version


def _embedder(name: str, options: HybridOptions, folder: Path, cache: VectorCache) -> Embedder:
    if name.startswith(LOCAL):
        from agent_runtime_tools.corpus.hybrid.local import LocalEmbedder

        return LocalEmbedder(name.removeprefix(LOCAL), folder)
    from agent_runtime_tools.corpus.hybrid.endpoint import EndpointEmbedder

    return EndpointEmbedder(name, options.embeddings_url, options.embeddings_api_key_env, cache)
