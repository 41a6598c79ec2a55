"""Changes every text of an episode, wherever it stands."""

import copy
import hashlib
from collections.abc import Callable, Container, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agent_runtime.episodes.episode import Episode
from agent_runtime.episodes.progress import EpisodeProgress
from agent_runtime.messages import PDF_URL, Json, Message, Setup, well_formed
from agent_runtime.models.media import as_read
from agent_runtime.support.options import described
from agent_runtime.training.rewriting import drop_copies
from agent_runtime.training.samples import Refused

Edit = Callable[[str], str]

# These fields hold the runtime's own words and numbers. Any other, also a new one, is rewritten.
_NO_TEXT = {
    *(
        "role",
        "id",
        "tool_call_id",
        "call_id",
        "request",
        "injected",
        "origin",
        "masked",
        "repairs",
    ),
    *(
        "model",
        "status",
        "stop_reason",
        "provider_stop_reason",
        "service_tier",
        "logprobs_from",
        "scorer",
    ),
    *("tokens", "ids_digest", "weight_versions", "usage", "discarded", "timing", "turns"),
}
_LONG_NUMBER = 10**8  # from here on, a number in JSON may be a card's or a telephone's


def rewrite_text(episode: Episode, function: Edit) -> Episode:
    """Returns a copy of the episode in which every text has gone through `function`.

    It changes the messages with their reasoning and arguments, the tools, summaries, the answer,
    the task, the metadata, the state and the scorers' explanations. The names of models stay.
    Sub-agents stay too, because an export gives a rewrite each sub-agent's episode in turn.
    """
    return Episode.of(TextRewriter(function).conversation(episode.progress))


class TextRewriter:
    """A number in JSON counts as text if it is long, or if its digits are among `numbers`."""

    def __init__(self, function: Edit, numbers: Container[str] = ()) -> None:
        self._function = function
        self._numbers = numbers
        self._setups: dict[Setup, Setup] = {}

    def conversation(self, old: EpisodeProgress) -> EpisodeProgress:
        """Raises Refused if the model saw a PDF's pages."""
        new = copy.copy(old)
        new.id = self.id(old.id)
        new.tools = self.value(tuple(old.tools))
        new.messages = self.value(_with_pdfs_as_text(old.messages))
        new.views = self.value(old.views)
        new.tool_turns = self.value(old.tool_turns)
        new.end = self.value(old.end)
        new.task = old.task and self._task(old.task)
        new.metadata = self.value(old.metadata)
        new.state = self.value(old.state)
        new.lost_state = self.value(old.lost_state)
        new.score_details = {name: self.value(each) for name, each in old.score_details.items()}
        if (new.tools, new.messages, new.views) != (tuple(old.tools), old.messages, old.views):
            drop_copies(new)
        elif new.tool_turns != old.tool_turns:
            new.tool_turns = []
        return new

    def id(self, id: str) -> str:
        """Two ids must stay two, so one that would change becomes its digest."""
        if self._text(id) == id:
            return id
        return hashlib.sha256(id.encode()).hexdigest()[:16]

    def value(self, value: Any) -> Any:
        """A record or JSON data, with its texts rewritten."""
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, Struct):
            names = [name for name in value.__struct_fields__ if name not in _NO_TEXT]
            return replace(value, **{name: self.value(getattr(value, name)) for name in names})
        if isinstance(value, Setup):
            return self._setup(value)
        if isinstance(value, Mapping):
            return {self.value(key): self._item(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self._item, value))
        return value

    def _item(self, item: Any) -> Any:
        if isinstance(item, int) and (item >= _LONG_NUMBER or str(item) in self._numbers):
            text = self._text(str(item))
            return item if text == str(item) else text
        return self.value(item)

    def _text(self, text: str) -> str:
        if text.startswith(PDF_URL):  # a task's own copy of one that was read as text
            return PDF_URL
        if not text or (text.startswith("data:image/") and ";base64," in text[:200]):
            return text
        new = self._function(text)
        if not isinstance(new, str):
            raise TypeError(f"the function of a text returned {described(new)}, and not text")
        return well_formed(new)

    def _task(self, task: Mapping[str, Any]) -> Json:
        new = {name: self._item(value) for name, value in task.items() if name != "id"}
        return {"id": self.id(str(task["id"])), **new} if "id" in task else new

    def _setup(self, setup: Setup) -> Setup:
        if setup not in self._setups:
            params = self.value(setup.params)
            tools = self.value(setup.tools)
            fields = setup.to_dict(with_tools=False) | {"params": params}
            is_same = (params, tools) == (setup.params, setup.tools)
            self._setups[setup] = setup if is_same else Setup(**fields, tools=tools)
        return self._setups[setup]


def _with_pdfs_as_text(log: list[Message]) -> list[Message]:
    if not any(message.documents for message in log):
        return log
    last_turn = max((index for index, message in enumerate(log) if message.turn), default=0)
    messages = as_read(log, log[: last_turn + 1])
    if any(message.documents for message in messages):
        raise Refused("PDFs", "the text in a PDF's pages cannot be rewritten")
    return messages
