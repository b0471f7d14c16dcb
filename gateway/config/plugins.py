"""Tools and channels that other packages offer through entry points. Their names are known without importing them."""

import logging
import re
from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, distribution, entry_points
from typing import Any, cast

log = logging.getLogger(__name__)

TOOLS, CHANNELS = "baton.tools", "baton.channels"
# What every provider takes for a tool's name. `__` marks a connector's tools.
_NAME = re.compile(r"(?!.*__)[a-z][a-z0-9_-]{0,63}")


class BrokenPlugin(Exception):
    pass


@cache
def _of_all_groups() -> Any:
    """Read every package's metadata once, where asking by group would read it again for each."""
    return entry_points()


@cache
def _installed(group: str) -> EntryPoints:
    try:
        return cast(EntryPoints, _of_all_groups().select(group=group))
    except Exception as error:  # any package's damaged metadata
        log.error("No plug-in is loaded, because the installed entry points can't be read: %r", error)
        return distribution("baton-gateway").entry_points.select(group=group)


def is_built_in(point: EntryPoint) -> bool:
    return point.value.startswith("channels.")


@cache
def offered(group: str, taken: tuple[str, ...]) -> dict[str, EntryPoint]:
    points = sorted(_installed(group), key=lambda point: (point.name, is_built_in(point), point.value))
    return {point.name: point for point in points if point.name not in taken and _NAME.fullmatch(point.name)}


def report_skipped(group: str, usable: dict[str, EntryPoint]) -> None:
    """Log the plug-ins that `offered` left out. It cannot do so itself, as it runs before logging starts."""
    for point in _installed(group):
        if not _NAME.fullmatch(point.name):
            log.error("The plug-in %s is skipped: a name is lower-case letters, digits, '-' and single '_'", point.name)
        elif point not in usable.values():
            log.error("The plug-in %s (%s) is skipped: its name is taken", point.name, point.value)


def load(point: EntryPoint) -> Any:
    try:
        return point.load()
    except (Exception, SystemExit) as error:
        raise BrokenPlugin(f"{point.value} can't be imported: {error!r}") from error
