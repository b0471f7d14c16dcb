"""The column types: times, states with a partial index, and typed values that are stored as JSON."""

import json
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel, TypeAdapter
from pydantic_core import from_json, to_json
from sqlalchemy import ColumnElement, Dialect, String, Text, TypeDecorator, and_, literal_column, type_coerce
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql import operators
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlmodel.sql.sqltypes import UTCDateTime

_TAGS = ("kind", "type", "how")
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
TIMES_ARE_NUMBERS_FROM = "0017"


def microseconds(time: datetime | None) -> int | None:
    return None if time is None else (time - _EPOCH) // _MICROSECOND


def as_microseconds(column: str) -> str:
    """SQLite's expression for a time as a number, also if an older format has it as text."""
    parsed = f"strftime('%s', substr({column}, 1, 19)) * 1000000 + CAST(substr({column}, 21, 6) AS INTEGER)"
    return f"CASE typeof({column}) WHEN 'text' THEN {parsed} ELSE {column} END"


def _time_from(stored: int | str | None) -> datetime | None:
    if isinstance(stored, str):  # a restore reads the store that it replaces without migrating it
        return datetime.fromisoformat(stored).replace(tzinfo=UTC)
    return None if stored is None else _EPOCH + stored * _MICROSECOND


class Time(UTCDateTime):
    """A time in UTC. SQLite holds the microseconds since 1970, in 8 bytes where text takes 26."""

    cache_ok = True

    def bind_processor(self, dialect: Dialect) -> Any:
        return microseconds if dialect.name == "sqlite" else super().bind_processor(dialect)

    def result_processor(self, dialect: Dialect, coltype: Any) -> Any:
        return _time_from if dialect.name == "sqlite" else super().result_processor(dialect, coltype)


class Sparse(TypeDecorator[str]):
    """A state or a kind whose index leaves out the `usual` values, which nearly all rows have.

    A database uses a partial index only for a query that spells out its condition. So `==` and `in_` add it whenever
    they ask for other values.
    """

    impl = String
    cache_ok = True

    def __init__(self, usual: tuple[str, ...]) -> None:
        super().__init__()
        self.usual = usual

    def is_indexed(self, column: ColumnElement[Any]) -> ColumnElement[bool]:
        return and_(*(column != literal_column(f"'{value}'") for value in self.usual))

    class Comparator(TypeDecorator.Comparator[str], String.Comparator[str]):
        type: "Sparse"

        def operate(self, op: Any, *other: Any, **options: Any) -> ColumnElement[Any]:
            plain = super().operate(op, *other, **options)
            wanted = other if op is operators.eq else other[0] if op is operators.in_op else None
            values = [getattr(each, "value", each) for each in wanted] if isinstance(wanted, list | tuple) else [None]
            if all(isinstance(value, str) and value not in self.type.usual for value in values):
                return and_(plain, self.type.is_indexed(self.expr))
            return plain

    comparator_factory = Comparator


class Json(TypeDecorator[Any]):
    """A typed value kept as JSON text. Changes are noticed on assignment only."""

    impl = Text
    cache_ok = True

    def __init__(self, shape: Any) -> None:
        super().__init__()
        self.shape = shape

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return self.shape if isinstance(self.shape, TypeAdapter) else TypeAdapter(self.shape)

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        if value is None:
            return None
        return json.dumps(self._adapter.dump_python(value), ensure_ascii=False, default=str)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else self._adapter.validate_json(value)


def lean_json(adapter: TypeAdapter[Any], value: Any) -> str:
    """JSON without the fields that have their default. Those defaults must not change."""
    return _compact(_with_tags(adapter.dump_python(value, exclude_defaults=True), value))


def _compact(value: Any) -> str:
    return to_json(value, fallback=str).decode()


def _with_tags(dumped: Any, value: Any) -> Any:
    """Put back the fields that say what a thing is. A union can't be read without them."""
    if isinstance(value, tuple):
        return [_with_tags(*pair) for pair in zip(dumped, value, strict=True)]
    if isinstance(value, BaseModel):
        tags = {tag: vars(value)[tag] for tag in _TAGS if tag in vars(value)}
        return tags | {name: _with_tags(field, getattr(value, name)) for name, field in dumped.items()}
    return dumped


class ListJson(Json):
    """A dataclass or a model as the list of its values, without the defaults at the end.

    So a new field must come last, and no default may change. Rows from before format 0017 hold an object.
    """

    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else _compact(_as_list(value))

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else self._adapter.validate_python(_named(self.shape, from_json(value)))


class RememberedJson(ListJson):
    """For a small, frozen value that a turn reads again and again."""

    cache_ok = True

    def result_processor(self, dialect: Dialect, coltype: Any) -> Any:
        return lru_cache(256)(lambda text: self.process_result_value(text, dialect))


class _Field(NamedTuple):
    name: str
    shape: Any
    default: Any


@cache
def _fields_of(shape: Any) -> list[_Field]:
    if is_dataclass(shape):
        return [_Field(field.name, field.type, field.default) for field in fields(shape)]
    named = getattr(shape, "model_fields", {}).items()
    return [_Field(name, field.annotation, field.default) for name, field in named if name not in _TAGS]


def _as_list(value: Any) -> list[Any]:
    kept = list(_fields_of(value.__class__))
    while getattr(value, kept[-1].name) == kept[-1].default:
        kept.pop()
    values = (getattr(value, field.name) for field in kept)
    return [_as_list(each) if is_dataclass(each) else each for each in values]


def _named(shape: Any, stored: Any) -> Any:
    if not (isinstance(stored, list) and (known := _fields_of(shape))):
        return stored
    return {field.name: _named(field.shape, each) for field, each in zip(known, stored, strict=False)}


class FragmentIds(list[int | None]):
    """An entry as the ids of the rows in `fragment` whose texts, joined, are its JSON."""


class WholeJson(FunctionElement[str]):
    """The JSON text of the entry column, joined from fragments if it is a list of their ids."""

    type = Text()
    inherit_cache = True


@compiles(WholeJson)
def _whole_json(element: WholeJson, compiler: SQLCompiler, **options: Any) -> str:
    cell = compiler.process(element.clauses, **options)
    if compiler.dialect.name == "postgresql":
        fragments = f"search_each({cell}) item JOIN fragment ON fragment.id = item.value"
        joined = f"SELECT string_agg(fragment.text, '' ORDER BY item.key) FROM {fragments}"
    else:  # CROSS JOIN keeps the list's order
        fragments = f"json_each({cell}) item CROSS JOIN fragment ON fragment.id = item.value"
        joined = f"SELECT group_concat(fragment.text, '') FROM {fragments}"
    return f"CASE WHEN substr({cell}, 1, 1) = '[' THEN ({joined}) ELSE {cell} END"


class EntryJson(Json):
    """A transcript's entry. It may be written as `FragmentIds`, and is always read whole."""

    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        if isinstance(value, FragmentIds):
            return _compact(value)
        return None if value is None else lean_json(self._adapter, value)

    def column_expression(self, column: ColumnElement[Any]) -> ColumnElement[Any]:
        return type_coerce(WholeJson(column), self)
