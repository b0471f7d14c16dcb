"""What the shape of an id tells about it."""

import re

from channels.types import ChatKind

_SHAPES: dict[str, dict[ChatKind, str]] = {
    "telegram": {"direct": r"\d+|anonymous-\d+_\d+", "group": r"-\d+"},
    "slack": {"direct": r"([UWBAD]|team:[TE])[A-Z\d]+", "group": r"[CGTE][A-Z\d]+"},
    "discord": {"direct": r"\d+", "group": r"\d+"},
}


def possible_kinds(platform: str, id: str) -> list[ChatKind]:
    """`direct` if the id may be a sender's, `group` if it may be a group's or a server's. A plug-in's may be either."""
    shapes = _SHAPES.get(platform, {"direct": ".+", "group": ".+"})
    return [kind for kind, shape in shapes.items() if re.fullmatch(shape, id)]
