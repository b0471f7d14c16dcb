"""A tool is a typed async function. Its schema and its argument checks come from its signature."""

import inspect
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, create_model, model_validator
from pydantic.alias_generators import to_camel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import ErrorDetails, core_schema, from_json

from gateway.agent.arguments import as_schema_asks
from gateway.agent.models.entries import Image, ToolSchema
from gateway.util.text import well_formed


@dataclass(frozen=True)
class Output:
    """A tool's result, with the files that it read and wrote, named as the tools take them."""

    text: str
    files_read: tuple[str, ...] = ()
    files_written: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()
    tools_loaded: tuple[str, ...] = ()
    compact_for: str = ""
    is_needed_whole: bool = False
    """It is not cut to a page, as long as the model's window has room for it."""


@dataclass(frozen=True)
class Wait:
    """Parks the run. The call is answered when all of `ids` are settled, or the time is up."""

    kind: str
    ids: tuple[str, ...]
    seconds: float


def listed(given: object) -> object:
    """Wrap a lone string in a list. Models often give a list's only item without the list."""
    return [given] if isinstance(given, str) else given


Texts = Annotated[tuple[str, ...], BeforeValidator(listed)]


class ToolError(Exception):
    """A tool's failure. Its text goes back to the model as an error result."""


class Arguments(BaseModel):
    # The arguments of a call, or an object among them. A docstring here would go into every schema.

    model_config = ConfigDict(extra="forbid", alias_generator=to_camel, validate_by_name=True)

    @model_validator(mode="before")
    @classmethod
    def _as_models_write_them(cls, given: Any) -> Any:
        """Drop null for optional arguments, and accept `timeout`, which models know from other gateways."""
        if not isinstance(given, dict):
            return given
        fields = cls.model_fields
        optional = {key for name, info in fields.items() if not info.is_required() for key in (name, info.alias)}
        timeout = next((name for name in fields if name.endswith("timeout_seconds")), "timeout")
        given = {timeout if key == "timeout" else key: value for key, value in given.items()}
        return {key: value for key, value in given.items() if value is not None or key not in optional}


@dataclass(frozen=True)
class ApprovalCheck:
    """What a tool itself says about approval for one call."""

    needs_approval: str = ""
    """Why the call needs approval, even if `tools.ask` doesn't name the tool."""
    waived: bool = False
    """The call needs no approval, even if `tools.ask` names the tool. This never lifts `ownerOnly`."""


@dataclass(frozen=True)
class Proposal:
    """A change that is made only after the owner has approved this very change, as to a file that the agent obeys."""

    action: str
    """What the agent wants to do, such as "change `SOUL.md`"."""
    shown: str
    reason: str
    """Why it needs approval."""
    digest: str
    """Identifies all that the owner approves."""
    outdated: str
    """What the model is told if the digest has changed since the owner was asked."""
    apply: Callable[[], Awaitable[Output]]
    language: str = ""
    """How `shown` is highlighted."""


@dataclass(frozen=True)
class Tool:
    name: str
    group: str
    repeatable: bool
    """Safe to run again when a crash has left its outcome unknown."""
    function: Callable[..., Awaitable[Any]]
    """The tool's code. Its first argument is a context, whose type only the calling layer knows."""
    check_approval: Callable[[Any, dict[str, Any]], Awaitable[ApprovalCheck]] | None = None
    """Decides from a call's parsed arguments whether it needs approval. Runs unless the policy denied the call."""
    looks_up: bool | tuple[str, ...] = False
    """Whether it only looks something up, or the values of `action` with which it does."""
    is_plugin: bool = False
    propose: Callable[..., Awaitable[Proposal | None]] | None = None
    """Takes the function's arguments. For a call that it would refuse, it may give a proposal to make instead."""

    def only_looks_up(self, arguments: str) -> bool:
        if isinstance(self.looks_up, bool):
            return self.looks_up
        try:
            return self.decoded(arguments).get("action") in self.looks_up
        except ToolError:
            return True  # a malformed call does nothing

    @cached_property
    def schema(self) -> ToolSchema:
        parameters = self._arguments.model_json_schema(schema_generator=_CompactSchema)
        parameters = _inlined(parameters, parameters.pop("$defs", {}))
        description = " ".join((self.function.__doc__ or "").split())
        return ToolSchema(name=self.name, description=description, parameters=parameters)

    def parse(self, arguments: str) -> dict[str, Any]:
        """The function's keyword arguments, from the JSON that a model wrote."""
        try:
            return dict(self._arguments.model_validate(self.decoded(arguments)))
        except ValidationError as error:
            raise self._malformed("; ".join(map(_describe, error.errors()))) from None

    def decoded(self, arguments: str) -> dict[str, Any]:
        try:
            given = from_json(arguments.strip().encode() or b"{}", allow_inf_nan=False)
        except ValueError as error:
            raise self._malformed(f"the arguments are not valid JSON ({error})") from None
        given = well_formed(as_schema_asks(given, self.schema.parameters))
        if not isinstance(given, dict | None):
            raise self._malformed("the arguments must be a JSON object")
        return given or {}

    @cached_property
    def _arguments(self) -> type[BaseModel]:
        _context, *parameters = inspect.signature(self.function, eval_str=True).parameters.values()
        fields: dict[str, Any] = {
            each.name: (_described(each.annotation), ... if each.default is each.empty else each.default)
            for each in parameters
        }
        return create_model(self.name, __base__=Arguments, **fields)

    def _malformed(self, problem: str) -> ToolError:
        names, required = self.schema.parameters["properties"], self.schema.parameters.get("required", ())
        usage = ", ".join(name if name in required else f"{name}?" for name in names)
        return ToolError(f"Malformed call: {problem}. Use {self.name}({usage}).")


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _described(annotation: Any) -> Any:
    """Make the text in `Annotated[int, "text"]` the argument's description."""
    text = get_args(annotation)[-1] if get_origin(annotation) is Annotated else None
    return Annotated[annotation, Field(description=text)] if isinstance(text, str) else annotation


def _inlined(schema: Any, definitions: dict[str, Any]) -> Any:
    """The schema with each `$ref` replaced by its definition, since some providers refuse references."""
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _inlined(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    return {key: _inlined(value, definitions) for key, value in schema.items()}


def _describe(error: ErrorDetails) -> str:
    argument = ".".join(map(str, error["loc"]))
    if error["type"] == "missing":
        return f"missing argument {argument}"
    if error["type"] == "extra_forbidden":
        return f"unknown argument {argument}"
    return f"{argument}: {error['msg']}"


class _CompactSchema(GenerateJsonSchema):
    """Leaves out what costs tokens and tells a model nothing."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        full = super().model_schema(schema)
        return {key: value for key, value in full.items() if key not in ("title", "additionalProperties")}
