"""Finds out, from small invented conversations, how a student's template writes a turn."""

import re

from msgspec import Struct

from agent_runtime.dialects import ChatTemplate, Dialect
from agent_runtime.dialects.probe_conversation import ANSWER, CALLING, QUESTION, TOOL
from agent_runtime.episodes.wording import shared_length
from agent_runtime.errors import UsageError
from agent_runtime.messages import Message
from agent_runtime.models.preview import PreviewedPrompt
from agent_runtime.training.student import Student, misreading

_TOKEN = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")


class TurnEnds(Struct, frozen=True):
    """The tokens that end an answer, and a turn with calls."""

    answer: str
    calls: str

    def of(self, reply: Message) -> str:
        return self.calls if reply.tool_calls else self.answer


def answer_end(student: Student, template: ChatTemplate, source: str) -> str:
    """GLM has no such token, and the next role's marker does the job."""
    last = student.finished([QUESTION, ANSWER], ()).rpartition(ANSWER.text)[2].lstrip()
    followed = student.finished([QUESTION, ANSWER, QUESTION], ()).rpartition(ANSWER.text)[2]
    between = followed.partition(QUESTION.text)[0].lstrip()
    lacks_eos = "eos_token" in template.text and not (template.eos_token or last)
    found = _TOKEN.match(between)
    if lacks_eos or not found:
        raise UsageError(
            f"{source} writes no token that ends a turn; if it needs one, give --tokenizer"
        )
    end = found[0]
    if end not in last:
        # gpt-oss generates one token, and its history shows another.
        generated = _TOKEN.fullmatch(last.rstrip())
        return generated[0] if generated else end
    # Command R7B closes the response, and then the turn. What follows that opens another turn.
    after_question = student.finished([QUESTION], ()).rpartition(QUESTION.text)[2].lstrip()
    token = end
    while not after_question.startswith(token):
        more = _TOKEN.match(last, len(end))
        if not (more and between.startswith(end + more[0])):
            break
        token = more[0]
        end += token
    return end


def calls_end(student: Student, template: ChatTemplate, after_answer: str) -> str | None:
    """The token that ends a turn with calls, or None if the student's dialect cannot read them."""
    try:
        request = student.request([QUESTION], [TOOL])
        whole = student.finished([QUESTION, CALLING], [TOOL])
    except UsageError:  # the template may still serve for episodes without tools
        return None
    if not whole.startswith(request.sent):
        whole = joined_to_prompt(request, whole, "", student.dialect) or whole
    turn = whole[shared_length(request.sent, whole) :]
    end = after_answer
    if end not in turn and template.shows_calls:
        end = _closing_token(turn, student.dialect)
    return None if misreading(request, turn.partition(end)[0], CALLING) else end


def closes_reasoning(prompt: str, dialect: Dialect) -> bool:
    return prompt[-100:].rstrip().endswith(dialect.think_close)


def joined_to_prompt(
    request: PreviewedPrompt, text: str, reasoning: str, dialect: Dialect
) -> str | None:
    """`text`, which ends in a turn without reasoning, as the continuation of the request's prompt.

    Some prompts end in a think block, open or empty, that their history shows otherwise or not at
    all. None if that is not how the two differ.
    """
    prompt = request.sent
    before = prompt.rpartition(dialect.think_open)[0]
    has_block = request.starts_in_reasoning or closes_reasoning(prompt, dialect)
    if not (before and has_block and text.startswith(before)):
        return None
    empty_block = rf"\A(?:{re.escape(dialect.think_open)}\s*)?{re.escape(dialect.think_close)}"
    turn = re.sub(empty_block, "", text[len(before) :])
    if request.starts_in_reasoning:
        return f"{prompt}{reasoning}{dialect.think_close}{turn}"
    return f"{prompt}{turn}"


def _closing_token(turn: str, dialect: Dialect) -> str:
    """The token that the template writes after the calls, or else the dialect's."""
    tokens = _TOKEN.findall(turn)
    if tokens and tokens[-1] != dialect.call_close and turn.rstrip().endswith(tokens[-1]):
        return str(tokens[-1])
    return dialect.turn_end
