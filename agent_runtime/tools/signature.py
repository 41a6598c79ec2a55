"""Reads a function's type hints and docstring as a tool's schema."""

import functools
import inspect
import json
import typing
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import pydantic
import typing_extensions
from pydantic.fields import FieldInfo
from pydantic_core import SchemaError

from agent_runtime.errors import ToolError, UsageError
from agent_runtime.messages import Json
from agent_runtime.tools.context import ToolContext
from agent_runtime.tools.docstrings import Docstring, read_docstring
from agent_runtime.tools.schemas import can_be_slow
from agent_runtime.tools.validation import SchemaValidator, describe_pydantic

Parameter = inspect.Parameter

_LEFT_OUT = object()  # the default of a key that **kwargs need not get


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    """The parameters left to fill, with their annotations resolved."""
    try:
        parameters = inspect.signature(function, eval_str=True).parameters.values()
    except (NameError, AttributeError, SyntaxError) as error:
        raise UsageError(
            f"a type hint cannot be resolved ({error}); define the type at module level"
        ) from None
    except (TypeError, ValueError) as error:
        raise UsageError(f"its function's signature cannot be read ({error})") from None
    bound = function.keywords if isinstance(function, functools.partial) else {}
    return [parameter for parameter in parameters if parameter.name not in bound]


def context_parameter(function: Callable[..., Any]) -> str | None:
    for parameter in parameters_of(function):
        hints = (parameter.annotation, *typing.get_args(parameter.annotation))
        if any((typing.get_origin(hint) or hint) is ToolContext for hint in hints):
            return parameter.name
    return None


class Signature:
    """A function's description and schema. Called with arguments, it makes their typed values."""

    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = list(_models_parameters(function))
        named = [parameter for parameter in parameters if parameter.kind != Parameter.VAR_KEYWORD]
        further = next((parameter for parameter in parameters if parameter not in named), None)
        docstring = _docstring_of(function, named)
        self.description = docstring.description

        # A parameter's own name may be one that pydantic reserves, such as `json`.
        self._names = {f"field_{number}": p.name for number, p in enumerate(named)}
        fields = {
            field: _field(parameter, docstring.parameters.get(parameter.name))
            for field, parameter in zip(self._names, named, strict=True)
        }
        try:
            self._model = pydantic.create_model("Arguments", __base__=_base(further), **fields)
            self.schema: Json = self._model.model_json_schema()
        except pydantic.PydanticUserError as error:
            cause = error.message.split(". ")[0]
            raise UsageError(f"a parameter's type has no JSON form: {cause}") from None
        except SchemaError as error:
            cause = str(error).splitlines()[-1].strip()
            raise UsageError(f"a parameter's constraint is not valid: {cause}") from None
        # Nothing can interrupt pydantic, so the schema's check, which has a limit, then goes first.
        self._may_skip_schema = not can_be_slow(self.schema)

    @functools.cached_property
    def _check_schema(self) -> SchemaValidator:
        return SchemaValidator(self.schema, pydantic_follows=True)

    def __call__(self, arguments: Json) -> Json:
        """The keyword arguments for the function. Raises ToolError."""
        model = self._validated(arguments)
        values = vars(model)
        keywords = dict(model.model_extra or ())
        for field, name in self._names.items():
            if values[field] is not _LEFT_OUT:
                keywords[name] = values[field]
        return keywords

    def _validated(self, arguments: Json) -> Any:
        validator = self._model.__pydantic_validator__
        if self._may_skip_schema:
            try:  # the common case, and much quicker than the schema
                return validator.validate_python(arguments, strict=True)
            except pydantic.ValidationError:
                pass
        # The schema decides, since pydantic alone would take "1" or true for 1.
        arguments = self._check_schema(arguments)
        try:
            return validator.validate_json(json.dumps(arguments))
        except pydantic.ValidationError as error:
            raise ToolError(describe_pydantic(error)) from None


def _models_parameters(function: Callable[..., Any]) -> Iterator[Parameter]:
    """The parameters that the model fills."""
    context = context_parameter(function)
    for parameter in parameters_of(function):
        if parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL):
            raise UsageError(
                f"parameter {parameter.name!r} is positional, but models pass arguments by name"
            )
        if parameter.name == "self" and parameter.annotation is Parameter.empty:
            raise UsageError(
                "it is a method; make the tool from an instance, as in tool(library.search)"
            )
        if typing.get_origin(parameter.annotation) in (typing.Unpack, typing_extensions.Unpack):
            yield from _keys_of(typing.get_args(parameter.annotation)[0])
        elif parameter.name != context:
            yield parameter


def _keys_of(typed_dict: Any) -> Iterator[Parameter]:
    for name, hint in typing.get_type_hints(typed_dict, include_extras=True).items():
        is_required = name in typed_dict.__required_keys__
        if typing.get_origin(hint) in (typing.Required, typing.NotRequired):
            is_required = typing.get_origin(hint) is typing.Required
            [hint] = typing.get_args(hint)
        default = Parameter.empty if is_required else FieldInfo(default_factory=lambda: _LEFT_OUT)
        yield Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=hint)


def _docstring_of(function: Callable[..., Any], shown: list[Parameter]) -> Docstring:
    while isinstance(function, functools.partial):
        function = function.func
    names = {parameter.name for parameter in (*shown, *parameters_of(function))}
    is_callable_object = not (inspect.isroutine(function) or inspect.isclass(function))
    if is_callable_object and type(function).__call__.__doc__:
        function = type(function).__call__
    return read_docstring(inspect.getdoc(function) or "", names)


def _base(further: Parameter | None) -> type[pydantic.BaseModel]:
    """A model that takes the further arguments that the function's **kwargs take, if it has any."""
    members: Json = {"model_config": pydantic.ConfigDict(extra="allow" if further else "forbid")}
    if further and further.annotation not in (Parameter.empty, Any):
        hint: Any = further.annotation
        members["__annotations__"] = {"__pydantic_extra__": dict[str, hint]}
    return type("Base", (pydantic.BaseModel,), members)


def _field(parameter: Parameter, documented: str | None) -> Any:
    hint: Any = Any if parameter.annotation is Parameter.empty else parameter.annotation
    texts = [*_texts_in(hint), documented]
    description = "\n".join(dict.fromkeys(filter(None, texts))) or None
    own_notes = []
    if typing.get_origin(hint) is Annotated:
        hint, *own_notes = typing.get_args(hint)
    notes = [pydantic.Field(alias=parameter.name, description=description), *own_notes]
    if isinstance(parameter.default, FieldInfo):
        notes.append(parameter.default)
    elif parameter.default is not Parameter.empty:
        notes.append(pydantic.Field(default=parameter.default))
    return Annotated[(hint, *notes)]


def _texts_in(hint: Any) -> Iterator[str]:
    """The texts that `Annotated` adds to a type, or to a part of it."""
    parts = typing.get_args(hint)
    if typing.get_origin(hint) is Annotated:
        notes = [getattr(note, "documentation", note) for note in parts[1:]]
        yield from (note for note in notes if isinstance(note, str))
        parts = parts[:1]
    for part in parts:
        yield from _texts_in(part)
