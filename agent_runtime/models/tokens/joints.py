"""Finds the ids that go between a sampled reply and the next, without rendering the history.

The chat template renders a short invented conversation: a question, a stand-in for the reply, and
the new messages. What follows the stand-in is what a sequence needs.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from agent_runtime.dialects import Dialect
from agent_runtime.dialects.probe_conversation import QUESTION
from agent_runtime.errors import UsageError
from agent_runtime.messages import Message, ToolCall
from agent_runtime.models.history import TemplatedHistory
from agent_runtime.models.tokens.tokenizer import Tokenizer

_MARK = "probe_end_of_reply"
_NEW = "probe_new_message"
_THOUGHT = "probe_thought"
_ANSWER = Message("assistant", _MARK)


class Joints:
    """How one chat template goes on after a reply, with one set of tools."""

    def __init__(
        self, tokenizer: Tokenizer, prompts: TemplatedHistory, dialect: Dialect | None
    ) -> None:
        self._tokenizer = tokenizer
        self._prompts = prompts
        self._think_close = (dialect or Dialect).think_close
        self._keeps_prefix: dict[tuple[int, str], bool] = {}

        known = tokenizer.control_tokens
        self.stop_ids = {*tokenizer.end_ids, known[self._answer_end()]}
        if dialect and dialect.turn_end in known:
            self.stop_ids.add(known[dialect.turn_end])
        stops = [re.escape(token) for token, id in known.items() if id in self.stop_ids]
        self._stop = re.compile("|".join(stops))

        thinking = [QUESTION, replace(_ANSWER, reasoning=_THOUGHT), QUESTION]
        self.keeps_reasoning = _THOUGHT in prompts.render(thinking)
        """Whether a reply's reasoning is still shown once the user has spoken again."""

    def _answer_end(self) -> str:
        """The token that ends an answer. GLM has none, and the next role's marker does the job."""
        tokens = sorted(self._tokenizer.control_tokens, key=len, reverse=True)
        for conversation in ([QUESTION, _ANSWER], [QUESTION, _ANSWER, QUESTION]):
            text = self._prompts.render(conversation, add_generation_prompt=False)
            after = text.partition(_MARK)[2].lstrip()
            if after.startswith(tuple(tokens)):
                return next(filter(after.startswith, tokens))
        raise UsageError(
            f"the tokenizer {self._tokenizer.source} has no token for what the chat template "
            f"writes after a reply, {after[:30]!r}: are the two of one model?"
        )

    def after(
        self,
        system: Sequence[Message],
        reply: Message,
        sampled: Sequence[int],
        new: Sequence[Message],
    ) -> tuple[list[int], str] | None:
        """The ids that follow the `sampled` ones up to the next reply, and their text.

        None if the template would write the conversation so far in another way.
        """
        if not (new and self._goes_on(len(reply.tool_calls), new[0].role)):
            return None
        if new[-1].role == "user" and not self._goes_on(0, "user"):  # also after results
            return None
        text = self._from_stop([*system, QUESTION, _stand_in(reply.tool_calls), *new])
        if not text:
            return None
        # The stop token is encoded too, as some tokenizers treat the start of a text differently.
        ids = self._tokenizer.encode(text)
        if sampled[-1] == ids[0]:
            return ids[1:], text
        if sampled[-1] not in self.stop_ids and self._was_cut_in_reasoning(reply, sampled):
            return self._tokenizer.encode(self._think_close) + ids, text
        return ids, text

    def _was_cut_in_reasoning(self, reply: Message, sampled: Sequence[int]) -> bool:
        if reply.text or reply.tool_calls or not reply.reasoning:
            return False
        return self._think_close not in self._tokenizer.decode(sampled)

    def _from_stop(self, conversation: Sequence[Message]) -> str:
        """The prompt from the token that ends the stand-in, or nothing if there is none."""
        after = self._prompts.render(conversation).partition(_MARK)[2]
        stop = self._stop.search(after)
        return after[stop.start() :] if stop else ""

    def _goes_on(self, calls: int, role: str) -> bool:
        """Whether a message of this role, after a reply with so many calls, only adds text."""
        case = (min(calls, 2), role)
        if case not in self._keeps_prefix:
            try:
                self._keeps_prefix[case] = self._probe(*case)
            except UsageError:  # if it refuses the real conversation too, that will say so
                self._keeps_prefix[case] = False
        return self._keeps_prefix[case]

    def _probe(self, count: int, role: str) -> bool:
        calls = [ToolCall("probe", {}, f"call0000{number}") for number in range(count)]
        new = [Message("user", _NEW)]
        if role == "tool":
            new = [Message("tool", _NEW, tool_call_id=call.id, name=call.name) for call in calls]
        turn = [_stand_in(calls), *new]
        opening = [Message("system", "probe_system"), QUESTION]
        shows_all = self._from_stop([*opening, *turn]).count(_NEW) == len(new)
        once = self._prompts.render([*opening, *turn]).rpartition(_NEW)[0]
        twice = self._prompts.render([*opening, *turn, *turn])
        return shows_all and twice.startswith(once)


def _stand_in(calls: Sequence[ToolCall]) -> Message:
    """A reply that ends in the mark. It keeps the calls' names and ids, which results may show."""
    if not calls:
        return _ANSWER
    *first, last = (ToolCall(call.name, {}, call.id) for call in calls)
    return Message("assistant", tool_calls=(*first, replace(last, arguments={"key": _MARK})))
