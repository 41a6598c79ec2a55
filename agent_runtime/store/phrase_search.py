"""Finds the episodes that hold a phrase, and shows where.

SQLite looks for it in the stored JSON, which is quick. Only what passes is decoded, to tell real
text from the JSON's own words.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from agent_runtime.messages import Message
from agent_runtime.store import passages
from agent_runtime.store.passages import Passage
from agent_runtime.store.reader import StoreReader

CHARS_BEFORE = 24
CHARS_AFTER = 200
COMMON = ' "etaoinsr:,hldcumfpgwyb.'  # in stored steps, the commonest first


def _holds(column: str, test: str, pattern: str = ":json") -> str:
    """With `iif`, as SQLite may take the sides of an AND in any order."""
    like = f"CAST({column} AS TEXT) LIKE {{}} ESCAPE '\\'"
    return f"iif({like.format(pattern + '_end')}, iif({like.format(pattern)}, {test}, 0), 0)"


_AT_HAND = f"""id = :phrase
    OR {_holds("answer", "in_text(answer)", ":text")}
    OR {_holds("metadata", "in_json(metadata)")}
    OR task IN (SELECT number FROM tasks
        WHERE number IN (SELECT task FROM some) AND {_holds("data", "in_task(data)")})"""
_DATA = "iif(typeof(data) = 'integer', (SELECT data FROM steps WHERE number = own.data), data)"
_EVERYWHERE = f"""{_AT_HAND}
    OR (tools IS NOT NULL AND in_tools(tools))
    OR number IN (
        WITH RECURSIVE chain (episode, step, is_hit) AS (
            SELECT number, head, 0 FROM some
            UNION ALL SELECT episode, parent, {_holds(_DATA, f"in_step({_DATA})")}
            FROM chain JOIN steps AS own ON own.number = step AND coalesce(parent, 0) < step
            WHERE NOT is_hit ORDER BY 1)
        SELECT episode FROM chain WHERE is_hit)
    OR EXISTS (SELECT 1 FROM scores WHERE episode = some.number AND (
        {_holds("concat(label, explanation, error)", "in_scores(episode)", ":text")}
        OR {_holds("criteria", "in_scores(episode)")}))"""


class Excerpt(NamedTuple):
    place: str
    before: str
    match: str
    after: str


class Phrase:
    """It matches in any letter case. `in_messages` adds all that only an episode's page shows."""

    def __init__(self, store: StoreReader, text: str, *, in_messages: bool) -> None:
        self._store = store
        self._text = text
        self._folded = text.casefold()
        self._in_messages = in_messages
        self._define_tests()

    def _define_tests(self) -> None:
        store, define, is_in = self._store, self._store.sql.define, self._is_in

        @functools.cache
        def in_tools(id: str | None) -> bool:
            return is_in(passages.of_tools(store.decoder.tools(id) if id else ()))

        define("in_tools", lambda id: in_tools(id))
        define("in_task", lambda data: is_in(passages.of_task(store.sql.decode(data))))
        define("in_text", lambda text: self._folded in text.casefold())
        define("in_json", lambda data: is_in(passages.values_in("", store.sql.decode(data))))
        define("in_step", lambda data: is_in(passages.of_step(*store.decoder.steps([data]))))
        define("in_scores", lambda episode: is_in(passages.of_scores(store.scores(episode))))

    def _is_in(self, texts: Iterable[Passage]) -> bool:
        return any(self._folded in passage.text.casefold() for passage in texts)

    def among(self, numbers: Sequence[int]) -> list[int]:
        """Those of these episodes that hold it, in their order."""
        query = f"""WITH some AS NOT MATERIALIZED (
                SELECT * FROM episodes WHERE number IN (SELECT value FROM json_each(:numbers)))
            SELECT json_group_array(number) FROM some
            WHERE {_EVERYWHERE if self._in_messages else _AT_HAND}"""
        in_json = msgspec.json.encode(self._text).decode()[1:-1]
        values = {
            "numbers": msgspec.json.encode([*numbers]).decode(),
            "phrase": self._text,
            "text": _pattern(self._text),
            "text_end": _pattern(_rare_end(self._text)),
            "json": _pattern(in_json),
            "json_end": _pattern(_rare_end(in_json)),
        }
        sql = self._store.sql
        with sql.decoding():
            found = {*sql.decode(sql.value(query, values))}
        return [number for number in numbers if number in found]

    def excerpt(self, episode: int) -> Excerpt | None:
        """Of the first match. There is none if the phrase is the episode's id."""
        pattern = re.compile(re.escape(self._text), re.IGNORECASE)
        for place, text in self._passages(episode):
            if self._folded in text.casefold():
                found = pattern.search(text)
                start, end = found.span() if found else (0, 0)
                before = text[max(0, start - CHARS_BEFORE) : start]
                if start > CHARS_BEFORE:
                    before = f"…{before}"
                return Excerpt(place, before, text[start:end], text[end : end + CHARS_AFTER])
        return None

    def _passages(self, episode: int) -> Iterator[Passage]:
        store = self._store
        query = """SELECT data, head, answer, metadata, tools
            FROM episodes JOIN tasks ON tasks.number = task WHERE episodes.number = ?"""
        for task, head, answer, metadata, tools in store.sql.rows(query, (episode,)):
            yield from passages.of_task(store.sql.decode(task))
            if self._in_messages:
                yield from self._of_steps(head)
            yield from passages.values_in("answer", answer)
            yield from passages.values_in("metadata", store.sql.decode(metadata or "{}"))
            if self._in_messages:
                yield from passages.of_scores(store.scores(episode))
                yield from passages.of_tools(store.decoder.tools(tools) if tools else ())

    def _of_steps(self, head: int | None) -> Iterator[Passage]:
        turns = 0
        for step in self._store.decoded_steps(head):
            turns += isinstance(step, Message) and step.turn is not None
            for place, text in passages.of_step(step):
                yield Passage(f"turn {turns}, {place}" if turns else place, text)


def _rare_end(text: str) -> str:
    """The text from a rare character on. LIKE stops at each copy of its pattern's first one."""

    def rarity(place: int) -> int:
        char = text[place].lower()
        if not char.isascii():  # which LIKE finds slowly
            return -1
        return COMMON.index(char) if char in COMMON else len(COMMON)

    return text[max(range(len(text) - 2), key=rarity, default=0) :]


def _pattern(text: str) -> str:
    """LIKE knows the case of ASCII letters only, so any character may stand for another letter."""
    escaped = re.sub(r"[\\%_]", r"\\\g<0>", text)
    loose = (
        "_" if not char.isascii() and char.lower() != char.upper() else char for char in escaped
    )
    return f"%{''.join(loose)}%"
