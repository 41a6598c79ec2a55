"""What a model's options come to, once its provider and profile are known."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self, cast

from msgspec.structs import asdict, replace

from agent_runtime.dialects import Dialect, get_dialect
from agent_runtime.dialects.template_files import read_template
from agent_runtime.errors import UsageError
from agent_runtime.messages import Json, Setup, ToolSpec
from agent_runtime.models.endpoint import Endpoint, read_endpoints
from agent_runtime.models.options import ModelOptions, check_options
from agent_runtime.models.params import SECRET_PARAMS, Params, layered
from agent_runtime.models.prices import Prices
from agent_runtime.models.profiles import find_profile, shaping_fields, split_name
from agent_runtime.models.tokens.tokenizer import Tokenizer, load_tokenizer
from agent_runtime.models.transports.base import Timeouts
from agent_runtime.models.transports.sdk import provider_of
from agent_runtime.protocols.profile import Profile
from agent_runtime.support.masking import (
    client_secrets,
    field_secrets,
    header_secrets,
    masked_fields,
    url_secrets,
)

DEFAULT_RETRIES = 8


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ModelSettings:
    """All that is fixed about a model. It holds keys, so it has no `repr`."""

    typed_name: str
    options: ModelOptions
    """The options that were given, checked. The parameters are among them."""
    params: Params
    provider: str
    """It is "" for a bare base URL."""
    served_name: str
    name: str
    """As turns record it."""
    profile: Profile
    dialect: Dialect | None
    endpoints: tuple[Endpoint, ...]
    in_process: bool
    """Whether the replies come from this process, so that there is no address and no key."""
    key_variable: str
    needs_key: bool
    environment: Mapping[str, str]
    """The variables for the address and the key, as they were when the model was made."""
    stream: bool
    max_retries: int
    timeouts: Timeouts
    prices: Prices | None
    record_tokens: bool
    record_raw: bool

    @classmethod
    def read(
        cls,
        name: str,
        given: Mapping[str, Any],
        *,
        in_process: bool = False,
        environment: Mapping[str, str] = os.environ,
    ) -> Self:
        """The settings for `Model(name, **given)`. Raises UsageError."""
        options = check_options(given)
        client = options.get("client")
        base_url = options.get("base_url")
        overrides = options.get("profile") or {}
        client_provider = provider_of(client) if client else ""
        if client and base_url:
            raise UsageError("give a client or a base_url, not both: a client has its own address")

        has_address = bool(in_process or base_url or client or overrides.get("base_url"))
        provider, served_name = split_name(name, has_address=has_address)
        provider = provider or client_provider
        protocol = options.get("protocol") or ("completions" if options.get("tokenizer") else None)
        profile = find_profile(provider, served_name, protocol, overrides, base_url, environment)
        if options.get("tokenizer"):
            profile = _for_token_ids(profile)
        elif options.get("max_sequence_tokens"):
            raise UsageError("max_sequence_tokens counts token ids, so it needs a tokenizer")
        if options.get("chat_template") and profile.protocol != "completions":
            raise UsageError(
                "chat_template is for protocol completions; otherwise the server applies its own"
            )

        full_name = f"{provider}:{served_name}" if provider else served_name
        # An address that was given for this model beats the provider's variable.
        own_address = base_url or overrides.get("base_url")
        address = own_address or environment.get(profile.base_url_env) or profile.base_url
        if in_process or client or profile.transport == "local":
            endpoints = [Endpoint("", served_name)]
        elif address:
            endpoints = read_endpoints(address, served_name, profile)
        else:
            raise UsageError(
                f"{full_name} needs its address: set {profile.base_url_env} or give a base URL"
            )

        key_variable = options.get("api_key_env") or profile.api_key_env
        at_provider = not (in_process or client or base_url)
        variables = [key_variable] if own_address else [key_variable, profile.base_url_env]
        prices = options.get("prices")
        return cls(
            typed_name=name,
            options=options,
            params=_params_in(options),
            provider=provider,
            served_name=served_name,
            name=full_name,
            profile=profile,
            dialect=_dialect_of(options, profile),
            endpoints=tuple(endpoints),
            in_process=in_process,
            key_variable=key_variable,
            needs_key=bool(options.get("api_key_env")) or (profile.needs_key and at_provider),
            environment={each: environment.get(each, "") for each in variables if each},
            stream=options.get("stream", True) and not options.get("tokenizer"),
            max_retries=options.get("max_retries", DEFAULT_RETRIES),
            timeouts=Timeouts(**options.get("timeouts") or {}),
            prices=None if prices is None else Prices(**prices),
            record_tokens=options.get("record_tokens", False),
            record_raw=options.get("record_raw", False),
        )

    @property
    def tokenizer(self) -> Tokenizer | None:
        return _tokenizer_of(self.options)

    @property
    def chat_template_source(self) -> str:
        return os.fspath(self.options.get("chat_template") or self.served_name)

    @functools.cached_property
    def chat_template_parts(self) -> Json:
        """What makes the `ChatTemplate` of protocol completions. It is read once."""
        text, tool_text, tokens = read_template(self.chat_template_source)
        return {"text": text, "tool_text": tool_text, "tokens": tokens}

    @functools.cached_property
    def profile_changes(self) -> Json:
        """What shapes requests, and is not as the model's recorded name alone would have it."""
        provider, served_name = split_name(self.name, has_address=True)
        usual = find_profile(provider, served_name, self.profile.protocol, {}, None, {})
        own = shaping_fields(asdict(self.profile))
        return {name: value for name, value in own.items() if value != getattr(usual, name)}

    def changed(self, name: str | None = None, **changes: Any) -> Self:
        """These settings but for `changes`. An address from a variable stays what it was."""
        return self.read(
            name or self.typed_name,
            {**self.options, **changes},
            in_process=self.in_process,
            environment={**os.environ, **self.environment},
        )

    def key_from_environment(self) -> str | None:
        """The key in the model's variable, which is read anew so that it can be rotated.

        Once the variable for the address has changed too, the new key is another server's.
        """
        if not self.key_variable:
            return None
        address_variable = self.profile.base_url_env
        address = self.environment.get(address_variable)
        if address is not None and address != os.environ.get(address_variable, ""):
            return self.environment[self.key_variable] or None
        return os.environ.get(self.key_variable)

    def params_for(self, request: Mapping[str, Any]) -> Params:
        """A request's parameters over the model's, with the key that applies."""
        key = request.get("api_key") or self.params.get("api_key") or self.key_from_environment()
        return layered(self.params, request, {"api_key": key})

    def setup(self, tools: Sequence[ToolSpec], params: Params) -> Setup:
        """What a turn records of a request with these tools and these layered parameters."""
        values = {**self.profile.defaults, **params}
        public = {name: value for name, value in values.items() if name not in SECRET_PARAMS}
        if tokenizer := self.tokenizer:
            public["tokenizer"] = tokenizer.digest
        if limit := self.options.get("max_sequence_tokens"):
            public["max_sequence_tokens"] = limit
        return Setup(
            model=self.name,
            protocol=self.profile.protocol,
            dialect=self.dialect.name if self.dialect else None,
            params=masked_fields(public),
            tools=tools,
        )

    def secrets(self, params: Params) -> list[str]:
        """The keys in a request with these layered parameters."""
        headers = {**self.profile.headers, **params.get("extra_headers", {})}
        return [
            (params.get("api_key") or "").strip(),
            *header_secrets(headers),
            *field_secrets(self.profile.body),
            *field_secrets(params.get("extra_body", {})),
            *client_secrets(self.options.get("client")),
            *(secret for endpoint in self.endpoints for secret in url_secrets(endpoint.url)),
        ]

    def with_key_inside(self) -> Self:
        """These settings for another process, which may lack this one's environment."""
        key = self.params_for({}).get("api_key")
        options: Json = {**self.options, "api_key": key}
        return dataclasses.replace(
            self, options=cast(ModelOptions, options), params=_params_in(options)
        )


def _params_in(options: Mapping[str, Any]) -> Params:
    return cast(Params, {name: options[name] for name in options if name in Params.__annotations__})


def _for_token_ids(profile: Profile) -> Profile:
    if profile.protocol != "completions":
        raise UsageError(
            f"a tokenizer needs protocol completions, not {profile.protocol}: leave protocol out"
        )
    if profile.transport == "local":
        raise UsageError("a local model takes no token ids; serve it, or use a FunctionModel")
    # A trainer must know the temperature, and a server's own default may be any.
    defaults = {"temperature": 1.0, "max_tokens": 4096, **profile.defaults}
    return replace(profile, defaults=defaults, renames={})  # each route has its own names


def _tokenizer_of(options: ModelOptions) -> Tokenizer | None:
    source = options.get("tokenizer")
    if not source:
        return None
    template = options.get("chat_template")
    return load_tokenizer(os.fspath(source), os.fspath(template) if template else None)


def _dialect_of(options: ModelOptions, profile: Profile) -> Dialect | None:
    if options.get("dialect") == "" and profile.transport != "local":  # which has no other way
        profile = replace(profile, dialect="")
    dialect = options.get("dialect") or profile.dialect or None
    if dialect is None and (tokenizer := _tokenizer_of(options)):
        return tokenizer.dialect
    return get_dialect(dialect) if isinstance(dialect, str) else dialect
