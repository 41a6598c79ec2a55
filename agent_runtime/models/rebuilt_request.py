"""Builds the request of a stored turn again, with the code that built it the first time."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from agent_runtime.errors import AgentRuntimeError
from agent_runtime.messages import Json, Message, Setup, Turn
from agent_runtime.models.endpoint import Endpoint
from agent_runtime.models.history import History, TemplatedHistory
from agent_runtime.models.media import MediaFitter
from agent_runtime.models.profiles import shaping_fields
from agent_runtime.models.request_template import RequestTemplate
from agent_runtime.models.settings import ModelSettings

_UNRECORDED = "this turn was imported, or made by a release that kept no checksum of its request"
_DIFFERENT = (
    "built again today, the request does not have the checksum that the turn recorded. "
    "The release may have changed since, or the episode was edited, exported or imported"
)


class NotRebuilt(Exception):
    """What is stored does not say for sure what was sent. Its text says why."""


class RebuiltRequest(NamedTuple):
    body: Json  # with any key masked
    history_key: str
    system_key: str | None
    changes: list[str]  # what was asked for, but left out or changed


async def rebuilt_request(turn: Turn, shown: Sequence[Message]) -> RebuiltRequest:
    """The request to which `turn` replied, given the messages of its view. Raises NotRebuilt.

    It needs no key and no network.
    """
    if turn.setup is None or turn.body_checksum is None:
        raise NotRebuilt(_UNRECORDED)
    try:
        settings = _settings_of(turn.setup)
        schema = turn.setup.options.get("answer_schema")
        template = RequestTemplate(settings, turn.setup.tools, settings.params, schema)
        history = _new_history(template, turn.setup)
        history.update(await MediaFitter(settings).fitted(shown))
    except AgentRuntimeError as error:
        raise NotRebuilt(f"the request cannot be built here: {error}") from None
    if history.checksum(template) != turn.body_checksum:
        raise NotRebuilt(_DIFFERENT)
    request = template.request(settings.endpoints[0], history.body)
    body = msgspec.json.decode(bytes(request.body))
    codec = template.codec
    return RebuiltRequest(body, codec.history_key, codec.system_key, template.warnings)


def _settings_of(setup: Setup) -> ModelSettings:
    stored = setup.options
    options = {
        "protocol": setup.protocol,
        "dialect": setup.dialect or "",
        "profile": shaping_fields(stored.get("profile", {})),
        "stream": not stored.get("whole_reply"),
        "record_tokens": stored.get("record_tokens", False),
    }
    plain = ModelSettings.read(setup.model or "", options, in_process=True, environment={})
    # A setup holds the profile's defaults too, and a default may yield where a parameter does not.
    given = {
        name: value
        for name, value in setup.params.items()
        if value != plain.profile.defaults.get(name) or name in stored.get("given_defaults", ())
    }
    endpoint = Endpoint("", stored.get("served_name", plain.served_name))
    return dataclasses.replace(plain.changed(**given), endpoints=(endpoint,))


def _new_history(template: RequestTemplate, setup: Setup) -> History:
    if setup.protocol != "completions":
        return History(template)
    if "chat_template" not in setup.options:
        raise NotRebuilt("the run does not hold the chat template that wrote the prompt")
    from agent_runtime.dialects.template import ChatTemplate  # jinja2 is slow to import

    return TemplatedHistory(template, ChatTemplate(**setup.options["chat_template"]))
