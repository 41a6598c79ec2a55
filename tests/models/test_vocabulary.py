"""A text's pieces, encoded one by one, give the ids of the whole text."""

import random

import pytest

from agent_runtime.models.tokens.vocabulary import Vocabulary
from tests.conftest import needs_module

BITS = ["<a>", "[b]", "<a", ">", " ", " ", "\n", "x", "X", "<A>"]


@pytest.mark.parametrize(
    ("added", "cuts_at_a"),
    [
        ({"<a>": {}, "[b]": {"rstrip": True}}, True),
        ({"<a>": {}, "[b]": {"single_word": True}}, True),
        ({"<a>": {"lstrip": True}, "[b]": {}}, False),
        ({"<a>": {"normalized": True}, "[b]": {}}, False),
        ({"<a>": {}, "x<a": {}}, False),
        ({"<a>": {}, "<a>x": {"lstrip": True}}, False),
    ],
)
def test_pieces(tmp_path, added, cuts_at_a):
    needs_module("tokenizers")
    from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

    letters = {char: id for id, char in enumerate(sorted({*"".join(BITS), "▁"}))}
    tokenizer = Tokenizer(models.BPE(letters, []))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    for text, flags in added.items():
        tokenizer.add_tokens([AddedToken(text, **{"normalized": False} | flags)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    vocabulary = Vocabulary(str(tmp_path))

    assert vocabulary.pieces("x<a>x") == (["x", "<a>x"] if cuts_at_a else ["x<a>x"])
    rng = random.Random(0)
    for _ in range(100):
        text = "".join(rng.choices(BITS, k=10))
        ids = [id for piece in vocabulary.pieces(text) for id in vocabulary.encode(piece)]
        assert ids == vocabulary.encode(text), text
