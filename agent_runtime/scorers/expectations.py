"""Judges an episode by its task's `expect`."""

from collections.abc import Iterator

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.scores import Score
from agent_runtime.errors import UsageError
from agent_runtime.scenarios.patterns import mismatches
from agent_runtime.scenarios.scenario import Expectations, read_expectations, read_script
from agent_runtime.scorers.targets import task_of
from agent_runtime.scorers.tool_calls import MadeCall, calls_made, listing, missing


def expect(episode: Episode) -> Score:
    """Gives 1 if all of the task's `expect` holds. Otherwise its explanation says what does not."""
    task = task_of(episode)
    if "expect" not in task:  # no error, as a batch may mix such tasks with others
        return Score(None, "the task has no `expect`")
    expected = read_expectations(task)
    made = list(calls_made(episode, by_subagents=True))
    of_calls = list(_of_calls(made, expected))
    faults = dict.fromkeys([*_of_outcome(episode, expected), *of_calls])
    lines = [f"- {fault}" for fault in faults]
    if of_calls:
        lines.append(listing(made))
    return Score(0.0, "\n".join(lines)) if lines else Score(1.0)


def _of_calls(made: list[MadeCall], expected: Expectations) -> Iterator[str]:
    yield from missing(expected.calls, made, ordered=False)
    yield from missing(expected.ordered_calls, made, ordered=True)
    for banned in expected.not_called:
        if any(call.fits(banned) for call in made):
            yield f"{banned} should not be called"
    if expected.max_calls is not None and len(made) > expected.max_calls:
        yield f"the number of calls is {len(made)}, but should be at most {expected.max_calls}"


def _of_outcome(episode: Episode, expected: Expectations) -> Iterator[str]:
    if expected.stop_reason:
        yield from mismatches(expected.stop_reason, episode.stop_reason, "the stop reason")
    elif episode.status != "completed" and episode.stop_reason != "max_user_turns":
        yield f"the episode did not complete: {episode.stop_reason or episode.status}"
    elif episode.pending_calls and read_script(task_of(episode)).user:
        name = episode.pending_calls[0].name
        yield f"the conversation broke off: {name} has no function and no canned result"
    if expected.answer is not None:
        answer = episode.answer and episode.answer.strip()
        yield from mismatches(expected.answer, answer, "the answer")
    if expected.said is not None:
        replies = [message for message in episode.messages if message.turn and message.text]
        said = "\n".join(reply.text.strip() for reply in replies)
        yield from mismatches(expected.said, said, "what the agent said")
    if expected.state is not None:
        if not (episode.state or episode.progress.has_state):
            raise UsageError(
                "the tools' state was not stored, as the episode was not run as a scenario"
            )
        yield from mismatches(expected.state, episode.state, "state")
