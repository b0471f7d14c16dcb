"""The CommonMark specification's examples, sent through each real adapter to its loopback platform."""

import html
import importlib
import json
import re

import pytest

from channels.types import Address, Outgoing
from tests.channels.render.reading import assert_sendable, seen
from tests.loopback.host import RecordingHost, running

pytestmark = pytest.mark.long


def missing_word(example, shown):
    """The first word of the example's HTML that does not come, in its turn, in what is shown."""
    position = 0
    for word in re.findall(r"[^\W_]+", html.unescape(re.sub(r"<[^<>]*>", " ", example["html"]))):
        position = shown.find(word, position)
        if position < 0:
            return word
        position += len(word)
    return None


async def test_every_example_is_accepted_with_all_its_words(name, shared_data):
    examples = json.loads((shared_data / "commonmark.json").read_text(encoding="utf-8"))
    assert len(examples) > 600
    platform_class = getattr(importlib.import_module(f"tests.loopback.{name}"), name.title())
    async with platform_class() as platform, running(platform.adapter(name), RecordingHost()) as channel:
        platform.enforce_rates = False
        address = Address(name, platform.group().chat)
        for example in examples:
            parts = channel.split(example["markdown"])
            assert_sendable(name, parts)
            assert not missing_word(example, "".join(seen(name, part) for part in parts)), example
            assert not missing_word(example, "".join(part.plain for part in parts)), example
            for number, part in enumerate(parts):
                await channel.send(Outgoing(address, f"example-{example['example']}-{number}", part))
                assert not platform.refusals, example
                shown = platform.shown[-1]
                assert (shown.text.strip(), shown.pings) == (part.text.strip(), []), example
                # Discord has no switch for formatting, so there the text says it all.
                assert shown.formatted or name == "discord" or (name == "telegram" and not part.entities), example
