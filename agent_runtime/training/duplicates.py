"""Finds episodes that repeat one that was kept."""

import array
import hashlib
import math
import operator
from collections.abc import Callable

import msgspec
from msgspec import Struct

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.wording import runs_of, said, texts, words_of
from agent_runtime.support.options import import_extra
from agent_runtime.training.options import Overlap
from agent_runtime.training.samples import LeftOut
from agent_runtime.training.scratch import scratch_database

SHINGLE_WORDS = 5
PERMUTATIONS = 128
MAX_BUCKET = 32  # episodes compared for each band, so that a run of look-alikes costs linear time

_SCHEMA = """
    CREATE TABLE kept (id TEXT, digest BLOB UNIQUE, signature BLOB);
    CREATE TABLE ids (id TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE bands (band INTEGER, kept INTEGER, PRIMARY KEY (band, kept)) WITHOUT ROWID"""
_IN_BAND = """
    SELECT id, signature FROM bands JOIN kept ON kept.rowid = kept
    WHERE band = ? ORDER BY kept DESC LIMIT ?"""


class Fingerprint(Struct, frozen=True):
    digest: bytes
    signature: list[int]  # the MinHash, if near duplicates are looked for


Assumption = Callable[["Duplicates"], None]


class Duplicates:
    """Remembers kept episodes in a temporary database, so that memory does not grow with them."""

    def __init__(self, options: Overlap) -> None:
        self._is_wanted = bool(options.dedupe or options.near_duplicates)
        self._similarity = options.near_duplicates or 1.0
        self._rensa = import_extra("rensa", "train") if options.near_duplicates else None
        self._width = _band_width(self._similarity)
        self._kept = scratch_database(_SCHEMA)

    def close(self) -> None:
        self._kept.close()

    def check(self, episode: Episode) -> Fingerprint | None:
        """Raises LeftOut for a duplicate. Otherwise it returns what `keep` needs."""
        if not self._is_wanted:
            return None
        content = [episode.tools, [said(message) for message in episode.messages]]
        digest = hashlib.sha256(msgspec.json.encode(content, order="sorted")).digest()[:16]
        fingerprint = Fingerprint(digest, self._signature(episode))
        self.check_fingerprint(fingerprint)
        return fingerprint

    def check_fingerprint(self, fingerprint: Fingerprint) -> None:
        query = "SELECT id FROM kept WHERE digest = ?"
        if equal := self._kept.execute(query, (fingerprint.digest,)).fetchone():
            raise LeftOut("duplicate", f"of episode {equal[0]}")
        self._check_near(fingerprint.signature)

    def keep(self, episode: Episode, fingerprint: Fingerprint | None) -> None:
        if fingerprint is not None:
            self.keep_fingerprint(episode.id, fingerprint)

    def keep_fingerprint(self, id: str, fingerprint: Fingerprint) -> None:
        row = (id, fingerprint.digest, array.array("I", fingerprint.signature).tobytes())
        number = self._kept.execute("INSERT INTO kept VALUES (?, ?, ?)", row).lastrowid
        bands = [(band, number) for band in self._bands(fingerprint.signature)]
        self._kept.executemany("INSERT INTO bands VALUES (?, ?)", bands)

    def keep_once(self, id: str) -> None:
        """Raises LeftOut for an id that was given before, whether or not duplicates are wanted."""
        if not self._kept.execute("INSERT OR IGNORE INTO ids VALUES (?)", (id,)).rowcount:
            raise LeftOut("duplicate", f"of task {id}")

    def confirm(self, assumptions: list[Assumption]) -> bool:
        """Makes a worker's calls. If one finds a duplicate, none of them counts."""
        self._kept.execute("SAVEPOINT assumed")
        try:
            for assumption in assumptions:
                assumption(self)
        except LeftOut:
            self._kept.execute("ROLLBACK TO assumed")
            return False
        finally:
            self._kept.execute("RELEASE assumed")
        return True

    def _signature(self, episode: Episode) -> list[int]:
        if self._rensa is None:
            return []
        messages = [message for message in episode.messages if message.role != "system"]
        words = words_of(" ".join(text for message in messages for text in texts(message)))
        shingles = [" ".join(run) for run in runs_of(words, SHINGLE_WORDS)]
        minhash = self._rensa.RMinHash(PERMUTATIONS, 0)
        minhash.update(shingles or [" ".join(words)])
        signature: list[int] = minhash.digest()
        return signature

    def _check_near(self, signature: list[int]) -> None:
        candidates: dict[str, bytes] = {}
        for band in self._bands(signature):
            candidates.update(self._kept.execute(_IN_BAND, (band, MAX_BUCKET)))
        for id, other in candidates.items():
            same = sum(map(operator.eq, signature, array.array("I", other)))
            if same >= math.ceil(self._similarity * PERMUTATIONS):
                detail = f"of episode {id}, similarity about {same / PERMUTATIONS:.2f}"
                raise LeftOut("near duplicate", detail)

    def _bands(self, signature: list[int]) -> list[int]:
        starts = range(0, len(signature) - self._width + 1, self._width)
        return [hash((start, *signature[start : start + self._width])) for start in starts]


class AssumedUnique(Duplicates):
    """A worker's, which cannot know what was kept. It finds no duplicate, and notes each call."""

    def __init__(self, options: Overlap) -> None:
        super().__init__(options)
        self.assumptions: list[Assumption] = []

    def check_fingerprint(self, fingerprint: Fingerprint) -> None:
        self.assumptions.append(operator.methodcaller("check_fingerprint", fingerprint))

    def keep_fingerprint(self, id: str, fingerprint: Fingerprint) -> None:
        self.assumptions.append(operator.methodcaller("keep_fingerprint", id, fingerprint))

    def keep_once(self, id: str) -> None:
        self.assumptions.append(operator.methodcaller("keep_once", id))


def _band_width(similarity: float) -> int:
    """The widest bands that still meet in 99 of 100 pairs that are this similar."""
    return max(
        width
        for width in range(1, 17)
        if (1 - similarity**width) ** (PERMUTATIONS // width) <= 0.01
    )
