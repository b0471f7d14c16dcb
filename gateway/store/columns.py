"""Column types."""

import json
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Dialect, Text, TypeDecorator


def storable(text: str) -> str:
    """Half a surrogate pair, which platforms and models do send, would otherwise fail the same write for ever."""
    return text.encode("utf-8", "replace").decode()


class AnyText(TypeDecorator[str]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return None if value is None else storable(value)


class Json(TypeDecorator[Any]):
    """A typed value kept as JSON text. Changes are noticed on assignment only."""

    impl = Text
    cache_ok = True

    def __init__(self, shape: TypeAdapter[Any]) -> None:
        super().__init__()
        self.shape = shape

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        if value is None:
            return None
        return storable(json.dumps(self.shape.dump_python(value), ensure_ascii=False, default=str))

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else self.shape.validate_json(value)
