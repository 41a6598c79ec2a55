"""The model that a task names, where the run has none by that name."""

from agent_runtime.messages import Json
from agent_runtime.models.model import Model
from agent_runtime.models.params import SECRET_PARAMS
from agent_runtime.models.profiles import providers, split_name

_FOR_ANY_PROVIDER = ("stream", "max_retries", "timeouts", "record_tokens", "record_raw")


def variant_of(model: Model, name: str) -> Model:
    """Another model with the run's settings. Addresses, keys and extras carry over only within one provider."""
    prefix = model.name.partition(":")[0]
    own_provider = prefix if prefix in providers() and model.name != model._served_name else ""
    provider, served_name = split_name(name, has_address=True)
    if (provider or own_provider, served_name) == (own_provider, model._served_name):
        return model
    if provider not in ("", own_provider) or name.partition(":")[0] == "local":
        params = {k: v for k, v in model._params.items() if k not in (*SECRET_PARAMS, "extra_body")}
        options: Json = {key: model._options[key] for key in _FOR_ANY_PROVIDER} | params
        return Model(name, **options)
    options = {**model._options, **model._params, "prices": None, "fallbacks": ()}
    if options["base_url"]:
        options["base_url"] = [endpoint.url for endpoint in model._endpoints]
    variant = Model(f"{own_provider}:{served_name}" if own_provider else served_name, **options)
    variant._request_rate, variant._token_rate = model._request_rate, model._token_rate
    return variant
