"""Rendered text as token ids and labels, where each trained turn follows the ids of its prompt."""

import bisect
import functools
import unicodedata
from collections.abc import Iterator

from agent_runtime.episodes.wording import shared_length
from agent_runtime.errors import UsageError
from agent_runtime.messages import Json
from agent_runtime.models.tokens.vocabulary import Vocabulary
from agent_runtime.training.samples import Counts, Refused
from agent_runtime.training.templated import Rendered

IGNORED = -100
_SHORT = 100  # characters; such texts, like the opening of a turn, come again and again


class Tokenizer(Vocabulary):
    def __init__(self, source: str) -> None:
        super().__init__(source)
        self._encode_short = functools.lru_cache(maxsize=256)(self.encode)
        self._last_pieces: dict[str, list[int]] = {}

    def rows(self, rendered: Rendered, counts: Counts) -> Iterator[Json]:
        text = rendered.text
        # Text is split at added tokens first, so what precedes one cannot change what follows it.
        ids, anchors = self._anchored(rendered)

        def up_to(position: int) -> tuple[int, list[int]]:
            """The ids of `text[:position]` alone: how many begin `ids`, and the rest of them."""
            start, count = anchors[max(0, bisect.bisect_left(anchors, (position,)) - 1)]
            encode = self._encode_short if position - start < _SHORT else self._encode_long
            rest = encode(text[start:position])
            if ids[count : count + len(rest)] == rest:
                return count + len(rest), []
            return count, rest

        labels = [IGNORED] * len(ids)
        length = 0
        for start, end in rendered.spans:
            first, prompt_rest = up_to(start)
            last, turn_rest = up_to(end)
            if prompt_rest or turn_rest:
                counts["turns given a row of their own, as a token would span prompt and turn"] += 1
                yield self._own_row(ids[:first] + prompt_rest, text[start:end])
                continue
            labels[first:last] = self._checked(ids[first:last], text[start:end])
            length = len(ids) if end == rendered.spans[-1][1] else last
        if length:
            yield {"input_ids": ids[:length], "labels": labels[:length]}

    def count(self, text: str) -> int:
        return len(self._encode_long(text))

    def _encode_long(self, text: str) -> list[int]:
        return self.encode_each([text])[0]

    def _anchored(self, rendered: Rendered) -> tuple[list[int], list[tuple[int, int]]]:
        """The ids, and anchors: the start and control tokens, as places in the text and the ids."""
        pieces = self.pieces(rendered.text)
        if len(pieces) <= len(rendered.spans):  # the tokenizer does not allow a cut at each turn
            ids, starts = self.encode_with_starts(rendered.text)
            return ids, [(0, 0), *starts]

        # A row mostly repeats the system prompt of the last, or all of its history.
        known = self._last_pieces
        new = [piece for piece in dict.fromkeys(pieces) if piece not in known]
        known.update(zip(new, self.encode_each(new), strict=True))
        self._last_pieces = {piece: known[piece] for piece in pieces}

        ids, anchors, position = [], [], 0
        for piece in pieces:
            anchors.append((position, len(ids)))
            position += len(piece)
            ids += known[piece]
        return ids, anchors

    def _own_row(self, prompt: list[int], turn_text: str) -> Json:
        turn = self._checked(self._encode_long(turn_text), turn_text)
        return {"input_ids": prompt + turn, "labels": [IGNORED] * len(prompt) + turn}

    def _checked(self, ids: list[int], text: str) -> list[int]:
        """The ids of a turn, if they end it with a token of its own and decode to its text."""
        if not self.is_control(ids[-1]):
            raise UsageError(
                f"the tokenizer has no token for the end of a turn, {text[-20:]!r}: "
                "is it the template's?"
            )
        decoded = self.decode(ids)
        if decoded != text and _letters(decoded) != _letters(text):
            same = shared_length(_letters(text), _letters(decoded))
            lost = _letters(text)[same : same + 20]
            raise Refused("does not read back", f"the tokenizer cannot write {lost!r}")
        return ids


def _letters(text: str) -> str:
    """Qwen's tokenizers compose accents, and SentencePiece moves spaces around added tokens."""
    return "".join(unicodedata.normalize("NFC", text).split())
