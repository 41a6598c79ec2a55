"""A model's tokenizer, with its chat template and the dialect that the template writes."""

import functools
from pathlib import Path

import msgspec

from agent_runtime.dialects import ChatTemplate, Dialect
from agent_runtime.dialects.template_dialect import dialect_of
from agent_runtime.dialects.template_files import read_template
from agent_runtime.errors import UsageError
from agent_runtime.models.tokens.vocabulary import Vocabulary

_GENERATION = "generation_config.json"


class _Generation(msgspec.Struct):
    eos_token_id: int | list[int] | None = None


class Tokenizer(Vocabulary):
    """Make one with `load_tokenizer`."""

    def __init__(self, source: str, chat_template: str) -> None:
        super().__init__(source, _GENERATION)
        text, tool_text, tokens = read_template(chat_template, source)
        self.template = ChatTemplate(text, tool_text=tool_text, tokens=tokens, source=chat_template)
        self.end_ids = _generations_end_ids(self.file.with_name(_GENERATION))
        if self.template.eos_token in self.control_tokens:
            self.end_ids.add(self.control_tokens[self.template.eos_token])
        digest = self.sha256.copy()
        digest.update((text + tool_text).encode())
        self.digest = digest.hexdigest()[:16]

    @functools.cached_property
    def dialect(self) -> Dialect | None:
        return dialect_of(self.template)


def load_tokenizer(source: str, chat_template: str | None) -> Tokenizer:
    """It is read once, as a trainer may make a model for every rollout. Raises UsageError."""
    template = chat_template or source
    return _loaded(source, template, (_version_of(source), _version_of(template)))


@functools.lru_cache(maxsize=4)
def _loaded(source: str, chat_template: str, versions: object) -> Tokenizer:
    return Tokenizer(source, chat_template)


def _version_of(source: str) -> object:
    """A value that changes when a local file or folder does."""
    path = Path(source).expanduser()
    files = sorted(path.glob("*.j*")) if path.is_dir() else [path]
    return tuple((file.absolute(), file.stat().st_mtime_ns) for file in files if file.exists())


def _generations_end_ids(file: Path) -> set[int]:
    if not file.is_file():
        return set()
    try:
        ids = msgspec.json.decode(file.read_bytes(), type=_Generation).eos_token_id
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {file}: {error}") from None
    return {ids} if isinstance(ids, int) else set(ids or ())
