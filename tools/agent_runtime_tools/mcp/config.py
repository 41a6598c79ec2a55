"""One server's settings: checked, and with their variables filled in."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec

from agent_runtime import UsageError
from agent_runtime_tools.mcp.documents import read_env_file
from agent_runtime_tools.mcp.editors import Source
from agent_runtime_tools.mcp.secrets import Secrets
from agent_runtime_tools.mcp.spellings import in_our_spelling

Seconds = Annotated[float, msgspec.Meta(gt=0)]

WORKSPACE = "${workspace}"  # is filled in for each episode

_VARIABLE = re.compile(r"\$\{(?P<name>[^}]*?)(?::-(?P<default>[^}]*))?\}|\$(?P<bare>[A-Za-z_]\w*)")
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")
_TYPES_OF_COMMAND = ("", "stdio", "local")
_TYPES_OF_URL = ("", "http", "streamablehttp", "remote", "sse")


class ServerConfig(msgspec.Struct, rename="camel", kw_only=True, frozen=True):
    """The settings of one MCP server, in a file of servers or under `[mcpServers.NAME]`."""

    command: str = ""
    """The program to start, for a server that speaks over stdio."""
    args: list[str] = []
    """The program's arguments."""
    env: dict[str, str] = {}
    """Environment variables for the program. They win over those of `envFile`."""
    env_file: str = ""
    """A file of `NAME=value` lines, with more variables for the program."""
    cwd: str = ""
    """The folder in which the program starts. The default is the project's folder for an editor's
    file, and otherwise the current folder."""
    url: str = ""
    """The address of a server that speaks HTTP."""
    headers: dict[str, str] = {}
    """HTTP headers to send, such as `Authorization`."""
    type: str = ""
    """`stdio`, `http` or `sse`. It is inferred if you leave it out. If a server refuses one kind
    of HTTP, the other is tried."""
    disabled: bool = False
    """Skips the server."""
    enabled: bool = True
    """Internal. Some editors write this for the opposite of `disabled`."""
    prefix: str | None = None
    """The text before each tool's name. The default is the server's name and two underscores, and
    `""` keeps the tools' own names."""
    include_tools: list[str] | None = None
    """The only tools to offer, as names or as patterns with `*`. By default, all are offered."""
    exclude_tools: list[str] = []
    """Tools to leave out, as names or as patterns with `*`."""
    cacheable: bool | list[str] = False
    """The tools whose results `--tool-cache` may keep, as names or patterns, or `true` for all."""
    shared: bool | None = None
    """`true` lets all episodes use one server, and `false` gives each episode its own. By default,
    a server is shared only if its tools are read-only or it has no sessions."""
    workspace_only: bool = False
    """Promises that the server keeps and changes nothing but files in `${workspace}`. Its episodes
    can then be resumed and forked at any turn."""
    resources: bool = False
    """Adds the tools `list_resources`, which also lists templates, and `read_resource`."""
    instructions: bool = True
    """Puts the server's instructions, of up to 100,000 characters, in the system prompt."""
    start_timeout: Seconds = 60.0
    """The seconds that the server may take to start and list its tools."""
    call_timeout: Seconds = 300.0
    """The seconds that a call may take. The server is then asked to cancel it."""
    max_concurrency: Annotated[int, msgspec.Meta(gt=0)] = 100
    """How many calls one worker sends at once. Waiting does not count towards `callTimeout`."""


_KEYS = [field.encode_name for field in msgspec.structs.fields(ServerConfig)]


class Settings:
    """A server's configuration as it is used, with its secrets and the rules of its file."""

    def __init__(self, name: str, written: ServerConfig, source: Source) -> None:
        self.name = name
        self.secrets = Secrets()
        self.restrictions = source.restrictions
        self._source = source
        self._written_cwd = written.cwd
        self.config = self._filled_in(written)
        _check_transport(self.config)
        places = [*self.config.args, *self.config.env.values(), self.config.cwd]
        self.uses_workspace = any(WORKSPACE in text for text in places)
        _check_sharing(self.config, self.uses_workspace)
        self.secrets.add_url(self.config.url)
        self.secrets.add_arguments(self.config.args)
        for variable, value in self.config.env.items():
            self.secrets.add_value(variable, value)
        for header, value in self.config.headers.items():
            self.secrets.add_header(header, value)

    def identity(self, *reported: str) -> str:
        """A digest of what decides the server's answers. A new key does not change it."""
        config = self.config
        values = sorted((config.env | config.headers).items())
        words = [config.command, *config.args, self._written_cwd, config.url]
        words += [f"{name}={value}" for name, value in values if name != "PATH"]
        scripts = [Path(config.cwd, word) for word in (config.command, *config.args)]
        digest = hashlib.sha256()
        digest.update(json.dumps([*map(self.secrets.without_keys, words), *reported]).encode())
        for script in scripts:
            if script.suffix in _SCRIPTS and os.path.isfile(script):
                digest.update(script.read_bytes())
        return digest.hexdigest()[:16]

    def _filled_in(self, written: ServerConfig) -> ServerConfig:
        env = {}
        if written.env_file:
            env = read_env_file(self._path(written.env_file))
        for name, value in written.env.items():
            env[name] = self._expanded(value, bare=bool(re.fullmatch(r"\$\w+", value)))
        return msgspec.structs.replace(
            written,
            type=re.sub("[-_]", "", written.type.lower()),
            command=os.path.expanduser(self._expanded(written.command)),
            args=[self._expanded(argument) for argument in written.args],
            env=env,
            cwd=written.cwd if written.cwd.startswith(WORKSPACE) else str(self._path(written.cwd)),
            url=self._expanded(written.url).strip(),
            headers={key: self._expanded(value).strip() for key, value in written.headers.items()},
        )

    def _path(self, written: str) -> Path:
        return self._source.project / os.path.expanduser(self._expanded(written))

    def _expanded(self, text: str, *, bare: bool = False) -> str:
        """`bare` says that `$NAME` is a variable too, if it is set."""

        def value(found: re.Match[str]) -> str:
            if found[0] == WORKSPACE:
                return WORKSPACE
            if found["bare"] is None:
                return self._variable(found["name"], found["default"])
            if (bare or self._source.has_bare_variables) and found["bare"] in os.environ:
                return self._variable(found["bare"], None)
            return found[0]

        return _VARIABLE.sub(value, text)

    def _variable(self, written: str, default: str | None) -> str:
        if written.startswith("input:"):
            return self._input(written.removeprefix("input:"))
        name = written.removeprefix("env:")
        if name not in os.environ and written in self._source.variables():
            return self._source.variables()[written]
        if default is not None and not os.environ.get(name):
            return default
        if name not in os.environ:
            raise UsageError(f"${{{written}}} names no environment variable that is set")
        self.secrets.add_value(name, os.environ[name])
        return os.environ[name]

    def _input(self, id: str) -> str:
        """What VS Code would ask for comes from a variable of the same name."""
        name = re.sub(r"\W", "_", id).upper()
        declared = self._source.inputs.get(id)
        default = declared.default if declared else None
        if default is None and name not in os.environ:
            raise UsageError(
                f"${{input:{id}}} has no value; set the variable {name} in the environment"
            )
        value = self._variable(f"env:{name}", default)
        if declared and declared.password:
            self.secrets.add_key(value)
        return value


def read_servers(servers: Mapping[str, Any], source: Source) -> list[Settings]:
    """The servers that are switched on."""
    found = []
    for name, entry in servers.items():
        try:
            if not isinstance(entry, Mapping):
                raise UsageError("its settings must be an object")
            if _is_on(name, entry, source):
                ours = in_our_spelling(entry, _KEYS, source)
                written = msgspec.convert(ours, ServerConfig, strict=False)
                if written.enabled and not written.disabled:  # it may be written as "true"
                    found.append(Settings(name, written, source))
        except (UsageError, msgspec.ValidationError) as error:
            raise UsageError(f"MCP server {name!r}: {str(error).replace('`$.', '`')}") from None
    return [settings for settings in found if _is_allowed(settings)]


def _is_on(name: str, entry: Mapping[str, Any], source: Source) -> bool:
    """Decided before the settings are read: a server that is off may name unset variables."""
    if entry.get("disabled") is True or entry.get("enabled") is False:
        return False
    return source.restrictions.may_allow_server(name)


def _is_allowed(settings: Settings) -> bool:
    config = settings.config
    command = [config.command, *config.args]
    return settings.restrictions.allows_server(settings.name, command, config.url)


def _check_transport(config: ServerConfig) -> None:
    if bool(config.command) == bool(config.url):
        raise UsageError("give it either a `command` or a `url`")
    if config.type not in (_TYPES_OF_COMMAND if config.command else _TYPES_OF_URL):
        raise UsageError(
            f"the type {config.type!r} does not fit: a `command` is 'stdio', and a `url` is 'http' "
            "or 'sse'"
        )
    if config.url and not _is_whole_url(config.url):
        raise UsageError("its `url` must be a whole http:// or https:// address")
    for name, value in config.headers.items():
        if not (value.isascii() and value.isprintable()):
            raise UsageError(f"the header {name!r} holds a line break or a character outside ASCII")


def _check_sharing(config: ServerConfig, uses_workspace: bool) -> None:
    if any(WORKSPACE in text for text in (config.command, config.url, *config.headers.values())):
        raise UsageError(f"{WORKSPACE} can stand only in `args`, `env` and `cwd`")
    if config.shared and uses_workspace:
        raise UsageError(f"it cannot be `shared`, as each episode has its own {WORKSPACE}")
    if config.workspace_only and not uses_workspace:
        raise UsageError(f"`workspaceOnly` needs {WORKSPACE} in its `args`, `env` or `cwd`")


def _is_whole_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
