"""Samples as the text of the student's chat template, each turn checked against inference."""

import contextlib
import json

from msgspec import Struct
from msgspec.structs import replace

from agent_runtime.dialects import ChatTemplate
from agent_runtime.dialects.prompt_changes import Change, last_of, lengths_in
from agent_runtime.dialects.template_dialect import dialect_of
from agent_runtime.dialects.template_files import read_template
from agent_runtime.errors import UsageError
from agent_runtime.messages import Message
from agent_runtime.models.preview import PreviewedPrompt
from agent_runtime.training.options import Rendering
from agent_runtime.training.samples import Counts, Refused, Sample
from agent_runtime.training.student import Student, misreading
from agent_runtime.training.template_probes import (
    TurnEnds,
    answer_end,
    calls_end,
    closes_reasoning,
    joined_to_prompt,
)

FEW_TURNS = 4  # below this, it is quicker to render each prompt on its own


class Rendered(Struct):
    """`spans` are what the model generates, each up to and with its end-of-turn token."""

    text: str
    spans: list[tuple[int, int]]


class Templated:
    def __init__(self, rendering: Rendering) -> None:
        self._rendering = rendering
        self._source = str(rendering.chat_template or rendering.tokenizer)
        tokenizer = str(rendering.tokenizer) if rendering.tokenizer else None
        text, tool_text, self.tokens = read_template(self._source, tokenizer)
        self.template = ChatTemplate(
            text, tool_text=tool_text, tokens=self.tokens, source=self._source
        )
        self._inlines = rendering.inline_reasoning and not self.template.shows_reasoning

        self.student = self._student(rendering.dialect or self._templates_dialect())
        after_answer = answer_end(self.student, self.template, self._source)
        after_calls = calls_end(self.student, self.template, after_answer)
        self._ends = TurnEnds(after_answer, after_calls or after_answer)
        self._reads_calls = after_calls is not None

    def render(self, sample: Sample, counts: Counts) -> list[Rendered]:
        self._check_fits([sample.messages[place] for place in sample.trained])
        if "bos_token" in self.template.text and "bos_token" not in self.tokens:
            counts["samples without the BOS token that the template asks for; see --tokenizer"] += 1
        if not self.template.shows_tools:  # otherwise the template decides where they stand
            sample = sample.with_tools_in_place(self.student.dialect)
        try:
            return self._render(sample, counts)
        except UsageError as error:
            raise Refused("template failed", str(error)) from None

    def _templates_dialect(self) -> str:
        """If none reads its calls, the template may still serve for episodes without any."""
        with contextlib.suppress(UsageError):
            if dialect := dialect_of(self.template):
                return dialect.name
        return "hermes"

    def _student(self, dialect: str) -> Student:
        rendering = self._rendering
        name = rendering.student or self._source
        return Student(name, dialect, self.template, rendering.template_variables)

    def _check_fits(self, replies: list[Message]) -> None:
        """Stops the export for what would be wrong with every such episode."""
        if not self._reads_calls and any(reply.tool_calls for reply in replies):
            named = self._rendering.dialect
            reader = f"the dialect {named} does not read" if named else "no dialect reads"
            raise UsageError(f"{self._source} writes calls in a form that {reader}")
        has_place = self.template.shows_reasoning or self._inlines
        if not has_place and any(reply.reasoning.strip() for reply in replies):
            raise UsageError(
                f"{self._source} has no place for reasoning: "
                "give --inline-reasoning or --drop-reasoning"
            )

    def _render(self, sample: Sample, counts: Counts) -> list[Rendered]:
        """From the last turn back. A turn joins the text after it if it stands there as it was."""
        prompts = self._prompts(sample)
        texts: list[Rendered] = []
        waiting = list(sample.trained)
        while waiting:
            place = waiting.pop()
            reply = sample.messages[place]
            request = self._request(sample, place, prompts[: len(waiting) + 1])
            if not texts or self._fault(texts[-1].text, request, reply):
                text = self._ending_in(sample, place, request, counts)
                if fault := self._fault(text, request, reply):
                    raise Refused("does not read back", f"{sample.where(place)}: {fault}")
                texts.append(Rendered(text, []))
            self._add_span(texts[-1], len(request.sent), reply)

            text = texts[-1].text
            starts = list(lengths_in(text, prompts[: len(waiting)]))
            while starts and (start := starts.pop()) is not None:
                reply = sample.messages[waiting[-1]]
                if self._misreading(text, start, request.reader_at(text, start), reply):
                    break
                self._add_span(texts[-1], start, reply)
                waiting.pop()
        return [Rendered(each.text, each.spans[::-1]) for each in reversed(texts)]

    def _prompts(self, sample: Sample) -> list[Change]:
        """Those of the trained turns. Without them, each is rendered on its own."""
        if len(sample.trained) < FEW_TURNS:
            return []
        try:
            return self.student.prompts(sample.messages, sample.trained, sample.tools)
        except UsageError:  # that rendering will say what is wrong
            return []

    def _request(self, sample: Sample, place: int, prompts: list[Change]) -> PreviewedPrompt:
        """The request for the turn at `place`. If there are `prompts`, its own is the last."""
        if prompts:
            return self.student.request_for(last_of(prompts), sample.tools)
        return self.student.request(sample.messages[:place], sample.tools)

    def _add_span(self, rendered: Rendered, start: int, reply: Message) -> None:
        token = self._ends.of(reply)
        rendered.spans.append((start, rendered.text.index(token, start) + len(token)))

    def _ending_in(
        self, sample: Sample, place: int, request: PreviewedPrompt, counts: Counts
    ) -> str:
        """The text of the conversation up to the end of the turn at `place`."""
        reply = sample.messages[place]
        prompt = request.sent
        dialect = self.student.dialect
        if reply.reasoning.strip() and closes_reasoning(prompt, dialect):
            detail = f"{sample.where(place)}: the prompt closes the reasoning; {self._remedy()}"
            raise Refused("no place for reasoning", detail)

        def finished(last: Message) -> str:
            return self.student.finished([*sample.messages[:place], last], sample.tools)

        text = finished(self._inlined(reply))
        if not text.startswith(prompt):
            bare = finished(replace(reply, reasoning=""))
            if joined := joined_to_prompt(request, bare, reply.reasoning, dialect):
                counts["turns joined to a think block that only the template's prompt has"] += 1
                text = joined
        if self._needs_the_dialect(text, request, reply):
            counts["turns written by the dialect, as the template's history would alter them"] += 1
            text = prompt + dialect.render_reply(reply)
        end = self._ends.of(reply)
        return text if end in text[len(prompt) :] else text + end

    def _remedy(self) -> str:
        """For a prompt that closes the reasoning, as that of the larger Gemma 4 does by default."""
        switch = "enable_thinking" if "enable_thinking" in self.template.text else "thinking"
        variables = json.dumps({switch: True})
        return f"give --chat-template-kwargs '{variables}' or --drop-reasoning"

    def _needs_the_dialect(self, text: str, request: PreviewedPrompt, reply: Message) -> bool:
        """Whether the template erases reasoning as soon as this turn is written.

        Once there is an answer, gpt-oss's erases that of earlier turns, and Gemma 4's the answer's.
        """
        is_the_familys = self._reads_calls and self.template.shows_calls
        if not (is_the_familys and self.template.shows_reasoning) or request.starts_in_reasoning:
            return False
        if not text.startswith(request.sent):
            return True
        return reply.reasoning.strip() not in text[len(request.sent) :]

    def _inlined(self, reply: Message) -> Message:
        """With its reasoning in its text. Without the template's calls, the dialect does that."""
        if not (self._inlines and self.template.shows_calls and reply.reasoning):
            return reply
        text = self.student.dialect.render_reply(replace(reply, tool_calls=()))
        return replace(reply, content=text, reasoning="")

    def _fault(self, text: str, request: PreviewedPrompt, reply: Message) -> str | None:
        """The guarantee: what is wrong, unless `reply` follows its prompt in `text`."""
        if not text.startswith(request.sent):
            return "the template does not write it after the prompt that asks for it"
        return self._misreading(text, len(request.sent), request, reply)

    def _misreading(
        self, text: str, start: int, request: PreviewedPrompt, reply: Message
    ) -> str | None:
        token = self._ends.of(reply)
        end = text.find(token, start)
        if end < 0:
            return f"no {token} ends it"
        return misreading(request, text[start:end], reply)
