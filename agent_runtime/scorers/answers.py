"""Scorers that compare the answer's text with the target."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.scores import Score
from agent_runtime.errors import UsageError
from agent_runtime.scorers.targets import accepted_answers, target_texts, task_of
from agent_runtime.scorers.verdicts import NO_ANSWER, verdict
from agent_runtime.scorers.words import folded, squad_words, words
from agent_runtime.tasks.values import Task

REGEX_SECONDS = 5

# Latin, Greek and Cyrillic. Other scripts have no spaces, or join particles to their words.
_IN_WORD = "[0-9a-zß-öø-ɏͰ-ԯḀ-ỿ]"
_NO_NUMBER_BEFORE = rf"(?<!\d[.,/:^])(?<!(?<![\w.])\.)(?<!(?<!{_IN_WORD})(?<!-)-)(?<!-[$€£¥])"
_NO_NUMBER_AFTER = r"(?!\.0*+[1-9]|[,/:^]\d| \d/\d)"


def exact(episode: Episode) -> Score:
    """Gives 1 if the answer is a target, apart from case, punctuation, articles and spacing."""
    return _same_words(episode, words)


def squad_exact(episode: Episode) -> Score:
    """SQuAD's exact match, which drops all ASCII punctuation, even a number's sign and point.

    Use it for benchmarks that define this rule. HotpotQA's rule for yes and no is not applied.
    """
    return _same_words(episode, squad_words)


def f1(episode: Episode) -> Score:
    """The overlap of the answer's words with those of the nearest target, from 0 to 1."""
    return _overlap(episode, words)


def squad_f1(episode: Episode) -> Score:
    """SQuAD's F1, over the words that `squad_exact` compares."""
    return _overlap(episode, squad_words)


def _same_words(episode: Episode, split: Callable[[str], list[str]]) -> Score:
    targets = accepted_answers(task_of(episode))
    if not episode.answer:
        return NO_ANSWER
    return verdict(split(episode.answer) in map(split, targets), episode.answer, targets)


def _overlap(episode: Episode, split: Callable[[str], list[str]]) -> Score:
    targets = [Counter(split(target)) for target in accepted_answers(task_of(episode))]
    if not episode.answer:
        return NO_ANSWER
    given = Counter(split(episode.answer))
    shares = [2 * (target & given).total() / (given.total() + target.total()) for target in targets]
    return Score(max(shares))


def includes(episode: Episode) -> Score:
    """Gives 1 if a target occurs in the answer, and not as part of a longer word or number."""
    targets = accepted_answers(task_of(episode))
    if not episode.answer:
        return NO_ANSWER
    answer = folded(episode.answer)
    for target in targets:
        if re.search(_as_whole_words(folded(target) or target), answer):
            return Score(1.0, f"found {target!r:.80}")
    return Score(0.0, f"found none of {targets!r:.200}")


def _as_whole_words(text: str) -> str:
    pattern = re.escape(text)
    if re.match(rf"-?{_IN_WORD}", text):
        pattern = f"(?<!{_IN_WORD}){pattern}"
    if re.match(_IN_WORD, text[-1]):
        pattern += rf"(?!{_IN_WORD}|\+\+|(?<=[a-z])#)"
    if re.match(r"[$€£¥]?\d", text):
        pattern = _NO_NUMBER_BEFORE + pattern
    if re.search(r"\d\.\d+\Z", text):
        pattern = pattern.replace(re.escape(text), re.escape(text) + "0*")
    if text[-1].isdigit():
        pattern += _NO_NUMBER_AFTER
    return pattern


def regex(episode: Episode) -> Score:
    """Gives 1 if the target, a Python regular expression, is found in the answer.

    Case matters, unless the pattern starts with `(?i)`. A search of over 5 seconds is an error.
    """
    patterns = target_patterns(task_of(episode))
    if not episode.answer:
        return NO_ANSWER
    for pattern in patterns:
        try:
            found = pattern.search(episode.answer, timeout=REGEX_SECONDS, concurrent=True)
        except (TimeoutError, MemoryError):
            raise UsageError(
                f"the pattern {pattern.pattern!r:.80} backtracks too much on this answer"
            ) from None
        if found:
            return Score(1.0, f"found {found[0][:80]!r}")
    return Score(0.0, f"found no match for {patterns[0].pattern!r:.80}")


def target_patterns(task: Task) -> list[Any]:
    import regex as engine  # unlike re, it can stop a search

    patterns = []
    for target in target_texts(task):
        try:
            patterns.append(engine.compile(target))
        except engine.error as error:
            problem = f"the target {target!r:.80} is not a regular expression: {error}"
            raise UsageError(problem) from None
    return patterns
