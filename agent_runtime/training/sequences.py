"""Joins an episode's recorded ids into the sequences that a trainer takes."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from agent_runtime.episodes.episode import Episode
from agent_runtime.messages import LogprobsFrom, Turn, WeightSpan
from agent_runtime.training.samples import Counts, Refused

Kind = Literal["agent", "summary", "subagent"]


class TokenSequence(Struct, kw_only=True):
    """A first prompt and all that followed it, as the token ids that the policy saw and sampled."""

    prompt_ids: list[int]
    """The first prompt."""
    response_ids: list[int] = []
    """All that followed it: the policy's turns, and the results and messages between them."""
    response_mask: list[int] = []
    """For each of `response_ids`, 1 if the policy sampled it and 0 if it was given."""
    response_logprobs: list[float] = []
    """For each of `response_ids`, its logprob if the policy sampled it, and otherwise 0."""
    kind: Kind
    """Whether this is the agent's conversation, a request for a summary, or a sub-agent's."""
    model: str | None
    """The name of the model that sampled the ids."""
    temperature: float | None
    """The temperature at which the ids were sampled, if it is known."""
    logprobs_from: LogprobsFrom | None
    """Whether the logprobs are from before or after the temperature was applied, if it is known."""
    weight_versions: list[WeightSpan] | None = None
    """Spans of `response_ids`, each with a `start`, an `end` and the `version` of the weights that
    sampled it. It is None unless the server or the function names versions."""


Placed = tuple[int, TokenSequence]  # with the number of messages before its first reply


def turn_sequences(episode: Episode, trained: Sequence[int], kind: Kind) -> list[Placed]:
    """A sequence goes on while each prompt begins with the ids of the last prompt and its reply."""
    wanted = set(trained)
    found: list[Placed] = []
    sequence = None  # the one that can go on
    ids: list[int] = []  # the last prompt and its reply
    for index, message in enumerate(episode.messages):
        turn = message.turn
        if index in wanted:
            _check_complete(turn, f"message {index + 1}")
        if not (turn and turn.tokens and turn.tokens.prompt_ids is not None):
            continue
        tokens = turn.tokens
        prompt_ids = turn.tokens.prompt_ids
        replaced = ids[tokens.shared :]  # imports and recordings store each prompt whole
        if list(prompt_ids[: len(replaced)]) != replaced:
            sequence = None
        ids[tokens.shared :] = prompt_ids
        if index in wanted:
            if sequence is None or sequence.temperature != _temperature(turn):
                sequence = _begin(ids, turn, kind)
                found.append((index, sequence))
            _add_turn(sequence, ids, turn)
        ids += tokens.output_ids or ()
    return found


def summary_sequences(episode: Episode, trained: Sequence[int], counts: Counts) -> list[Placed]:
    """One for each summary that the policy wrote. A fork's source keeps those before the fork."""
    policy = {turn.model for index in trained if (turn := episode.messages[index].turn)}
    found = []
    for at, view in episode.progress.views:
        turn = view.turn
        if turn is None:
            continue
        if not (turn.tokens and turn.model in policy and at > trained[0]):
            counts["summaries not written, as they lack ids or are not this rollout's"] += 1
            continue
        _check_complete(turn, f"the summary before message {at + 1}")
        prompt = list(turn.tokens.prompt_ids or ())
        sequence = _begin(prompt, turn, "summary")
        _add_turn(sequence, prompt, turn)
        found.append((at, sequence))
    return found


def _check_complete(turn: Turn | None, place: str) -> None:
    tokens = turn.tokens if turn else None
    if not (tokens and tokens.prompt_ids is not None and tokens.output_ids):
        detail = f"{place} has none; run the batch with --tokenizer or --record-tokens"
        raise Refused("no token ids", detail)
    logprobs = len(tokens.logprobs or ())
    if logprobs != len(tokens.output_ids):
        given = f"{logprobs} logprobs for {len(tokens.output_ids)} tokens"
        raise Refused("no logprobs", f"the server gave {place} {given}")


def _temperature(turn: Turn) -> float | None:
    params = turn.setup.params if turn.setup else {}
    value = params.get("extra_body", {}).get("temperature", params.get("temperature"))
    return float(value) if isinstance(value, int | float) else None


def _begin(prompt: list[int], turn: Turn, kind: Kind) -> TokenSequence:
    return TokenSequence(
        prompt_ids=prompt.copy(),
        kind=kind,
        model=turn.model,
        temperature=_temperature(turn),
        logprobs_from=turn.logprobs_from,
    )


def _add_turn(sequence: TokenSequence, prompt: list[int], turn: Turn) -> None:
    assert turn.tokens and turn.tokens.output_ids and turn.tokens.logprobs
    sampled = turn.tokens.output_ids
    given = prompt[len(sequence.prompt_ids) + len(sequence.response_ids) :]
    start = len(sequence.response_ids) + len(given)
    sequence.response_ids += [*given, *sampled]
    sequence.response_mask += [0] * len(given) + [1] * len(sampled)
    sequence.response_logprobs += [0.0] * len(given) + list(turn.tokens.logprobs)
    for span in turn.weight_versions:
        sequence.weight_versions = sequence.weight_versions or []
        moved = WeightSpan(span.version, start + span.start, start + span.end)
        sequence.weight_versions.append(moved)
