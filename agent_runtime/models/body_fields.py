"""Turns a request's parameters into fields of its body, as the model's profile wants them."""

from typing import get_args

import msgspec

from agent_runtime.errors import UsageError
from agent_runtime.messages import Json
from agent_runtime.models.params import SAMPLING, Params, Reasoning
from agent_runtime.protocols.profile import Effort, Profile
from agent_runtime.support.options import merge

_BUDGETS: dict[str, int] = dict(
    zip(get_args(Effort), (1024, 2048, 8192, 16384, 24576, 30720), strict=True)
)


class BodyFields:
    """The fields for sampling and reasoning, in `body`.

    Whatever the model would refuse is changed or left out. `changes` says so, by parameter.
    """

    def __init__(self, profile: Profile, params: Params, *, native_tools: bool) -> None:
        self._profile = profile
        self._max_tokens_is_default = "max_tokens" not in params
        self._values: Json = {**profile.defaults, **params}
        self._refused = set(profile.refuses)
        self.changes: dict[str, str] = {}
        self.reasons = profile.reasons_by_default

        setting = self._values.get("reasoning")
        if native_tools and profile.tools_forbid_reasoning:
            setting = self._without_reasoning(setting)
        reasoning = self._reasoning_fields(setting)
        if self.reasons:
            self._refused.update(profile.refuses_while_reasoning)

        # What the provider does not stop at, the runtime does.
        self.own_stops: list[str] = []
        if "stop" in self._refused:
            self.own_stops = list(filter(None, self._values.pop("stop", ())))

        sampling = {
            profile.renames.get(name, name): self._values[name]
            for name in SAMPLING
            if name in self._values and self.allows(name)
        }
        self.body = merge(merge(profile.body, reasoning), sampling)
        self.max_tokens: int | None = self._values.get("max_tokens")

    def allows(self, name: str) -> bool:
        """Whether the model takes this parameter. If not, that is noted in `changes`."""
        if name not in self._refused:
            return True
        when = "" if name in self._profile.refuses else " while it reasons"
        self.changes[name] = f"{name} is left out, as this model does not take it{when}"
        return False

    def _without_reasoning(self, setting: Reasoning | None) -> Reasoning:
        if not self._profile.reasoning_off:
            raise UsageError(
                "this model always reasons, and Chat Completions then refuses tools: "
                "use protocol responses"
            )
        if setting != "off" and (setting is not None or self.reasons):
            self.changes["reasoning"] = (
                "reasoning is switched off, as Chat Completions refuses it with tools; "
                "protocol responses has both"
            )
        return "off"

    def _reasoning_fields(self, setting: Reasoning | None) -> Json:
        profile = self._profile
        if setting is None:
            return profile.reasoning_default
        if setting == "off":
            return self._switched_off()
        if profile.reasoning_effort or profile.reasoning_budget:
            self.reasons = True
            return self._switched_on(setting)
        if not (setting == "on" and self.reasons):
            self.changes["reasoning"] = "reasoning is left out, as this model has no switch for it"
        return profile.reasoning_default

    def _switched_off(self) -> Json:
        profile = self._profile
        if profile.reasoning_off or not self.reasons:
            self.reasons = False
            return profile.reasoning_off
        self.changes["reasoning"] = (
            "reasoning cannot be switched off for this model, so it is set as low as it goes"
        )
        return _filled(profile.reasoning_effort, {"$effort": profile.efforts[0]})

    def _switched_on(self, setting: Reasoning) -> Json:
        profile = self._profile
        has_levels = b"$effort" in msgspec.json.encode(profile.reasoning_effort)
        if setting == "on" and profile.reasoning_effort and not has_levels:
            return profile.reasoning_effort

        budget = _as_budget(setting)
        if profile.reasoning_budget and (isinstance(setting, int) or not has_levels):
            return self._budget_fields(budget)

        effort = _nearest_effort(budget, profile)
        if not has_levels:
            self.changes["reasoning"] = (
                f"reasoning {setting} is sent as on, as this model has no levels"
            )
        elif setting not in (effort, "on"):
            self.changes["reasoning"] = (
                f"reasoning {setting} is sent as effort {effort}, the nearest that this model takes"
            )
        return _filled(profile.reasoning_effort, {"$effort": effort})

    def _budget_fields(self, wanted: int) -> Json:
        profile = self._profile
        limit = self._values.get("max_tokens")
        budget = max(wanted, profile.min_budget)
        if profile.budget_within_max_tokens and limit and budget >= limit:
            if self._max_tokens_is_default:
                self._values["max_tokens"] = budget + limit
            elif limit > profile.min_budget:
                budget = max(limit * 3 // 4, profile.min_budget)
            else:
                raise UsageError(
                    f"reasoning on this model needs max_tokens above {profile.min_budget}"
                )
        if budget != wanted:
            self.changes["reasoning"] = (
                f"the reasoning budget is sent as {budget}: "
                f"at least {profile.min_budget}, below max_tokens"
            )
        self._refused.update(profile.refuses_with_budget)
        return _filled(profile.reasoning_budget, {"$budget": budget})


def _as_budget(setting: Reasoning) -> int:
    if isinstance(setting, int):
        return setting
    return _BUDGETS.get(setting, _BUDGETS["medium"])


def _nearest_effort(budget: int, profile: Profile) -> Effort:
    """Of two efforts that are equally near, the higher one."""

    def ratio(effort: Effort) -> float:
        return max(_BUDGETS[effort] / budget, budget / _BUDGETS[effort])

    return min(reversed(profile.efforts), key=ratio)


def _filled(fragment: Json, values: Json) -> Json:
    """A profile's fragment with `values` in the place of "$effort" or "$budget"."""
    return {
        key: _filled(value, values) if isinstance(value, dict) else values.get(str(value), value)
        for key, value in fragment.items()
    }
