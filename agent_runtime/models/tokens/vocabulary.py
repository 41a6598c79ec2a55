"""A model's tokenizer.json: text to ids and back, for rollouts and exports alike."""

import functools
import hashlib
import itertools
import re
from collections.abc import Sequence

from agent_runtime.dialects.template_files import locate
from agent_runtime.errors import UsageError
from agent_runtime.support.options import import_extra

_FILE = "tokenizer.json"
_MARKER = re.compile(r"[<\[][^<>\[\]\s]+[>\]]")  # how most control tokens look


class Vocabulary:
    """`source` is a folder or a Hugging Face name, from which `more_files` are fetched too."""

    def __init__(self, source: str, *more_files: str) -> None:
        self.source = source
        path = locate(source, _FILE, *more_files, noun="tokenizer")
        self.file = path / _FILE if path.is_dir() else path.with_name(_FILE)
        tokenizers = import_extra("tokenizers", "train")
        try:
            data = self.file.read_bytes()
            self._tokenizer = tokenizers.Tokenizer.from_buffer(data)
        except Exception as error:  # it raises nothing more exact
            raise UsageError(f"cannot read the {_FILE} of {source}: {error}") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self.sha256 = hashlib.sha256(data)
        self._added = self._tokenizer.get_added_tokens_decoder()
        self.control_tokens: dict[str, int] = {t.content: id for id, t in self._added.items()}
        self.special: list[str] = [t.content for t in self._added.values() if t.special]

    def encode(self, text: str) -> list[int]:
        """The chat template writes the BOS token, so none is added."""
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        return ids

    def encode_each(self, texts: list[str]) -> list[list[int]]:
        """The same ids, sooner. It starts threads, which a trainer that forks is warned about."""
        encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def decode(self, ids: Sequence[int]) -> str:
        text: str = self._tokenizer.decode(ids, skip_special_tokens=False)
        return text

    def is_control(self, id: int) -> bool:
        return id in self._added

    def encode_with_starts(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """The ids, and where each control token stands in `text` and in them. It is slow."""
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        ids = encoding.ids
        places = [place for place, id in enumerate(ids) if id in self._added]
        return ids, [(encoding.token_to_chars(place)[0], place) for place in places]

    def pieces(self, text: str) -> list[str]:
        """The text, cut before control tokens. Encoded one by one, the pieces give its ids."""
        cuts = [found.start() for found in _MARKER.finditer(text) if found[0] in self._dividers]
        return [text[start:end] for start, end in itertools.pairwise([0, *cuts, len(text)])]

    @functools.cached_property
    def _dividers(self) -> frozenset[str]:
        """The control tokens that the tokenizer cuts out first, whatever stands around them."""
        tokens = self._added.values()
        loose = [each.content for each in tokens if each.lstrip or each.single_word]
        inner = {char for each in tokens for char in each.content[1:]}  # where two could overlap
        return frozenset(
            each.content
            for each in tokens
            if not (each.normalized or each.content[0] in inner)
            and not any(other.startswith(each.content) for other in loose)
        )
