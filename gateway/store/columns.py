"""The column type for typed values that are stored as JSON."""

import json
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Dialect, Text, TypeDecorator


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
        return json.dumps(self.shape.dump_python(value), ensure_ascii=False, default=str)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else self.shape.validate_json(value)
