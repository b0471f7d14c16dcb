"""The column types for typed values that are stored as JSON."""

import json
from functools import cached_property
from typing import Any

from pydantic import BaseModel, TypeAdapter
from sqlalchemy import ColumnElement, Dialect, Text, TypeDecorator, type_coerce
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

_TAGS = ("kind", "type", "how")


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


class LeanJson(Json):
    """`Json` without the fields that have their default, for what each turn writes. Those defaults must not change."""

    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else lean_json(self._adapter, value)


def lean_json(adapter: TypeAdapter[Any], value: Any) -> str:
    lean = _with_tags(adapter.dump_python(value, exclude_defaults=True), value)
    return json.dumps(lean, ensure_ascii=False, default=str)


def _with_tags(dumped: Any, value: Any) -> Any:
    """Put back the fields that say what a thing is. A union can't be read without them."""
    if isinstance(value, tuple):
        return [_with_tags(*pair) for pair in zip(dumped, value, strict=True)]
    if isinstance(value, BaseModel):
        tags = {tag: vars(value)[tag] for tag in _TAGS if tag in vars(value)}
        return tags | {name: _with_tags(field, getattr(value, name)) for name, field in dumped.items()}
    return dumped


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


class EntryJson(LeanJson):
    """A transcript's entry. It may be written as `FragmentIds`, and is always read whole."""

    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        if isinstance(value, FragmentIds):
            return json.dumps(value, separators=(",", ":"))
        return super().process_bind_param(value, dialect)

    def column_expression(self, column: ColumnElement[Any]) -> ColumnElement[Any]:
        return type_coerce(WholeJson(column), self)
