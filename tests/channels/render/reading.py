"""What a person would see in a part, worked out without the code that wrote it."""

import html
import re

from markdown_it import MarkdownIt

from channels.discord import render as discord
from channels.slack import render as slack
from channels.telegram import render as telegram
from channels.types import REPEAT_MARK

SPLIT = {"telegram": telegram.split, "slack": slack.split, "discord": discord.split}
LIMITS = {"telegram": 4096, "slack": 3900, "discord": 2000}
STANDARD = MarkdownIt("commonmark").enable(["table", "strikethrough"])
DISCORD_FENCE = re.compile(r"```(?:([\w+#.-]+)\n)?\n*(.+?)\n*```", re.DOTALL)
TAGS = {"strong": "bold", "em": "italic", "s": "strikethrough"}
# Discord's client is built on simple-markdown, which looks at no character outside a delimiter.
DISCORD_INLINE = re.compile(
    r"\\(?P<escaped>[^0-9A-Za-z\s])|\*\*(?P<bold>(?:\\.|[^\\])+?)\*\*(?!\*)|__(?P<underline>(?:\\.|[^\\])+?)__(?!_)"
    r"|\*(?=\S)(?P<italic>(?:\\.|[^\\*])+?)(?<!\s)\*(?!\*)|_(?P<italic_>(?:\\.|[^\\_])+?)_\b|~~(?P<strikethrough>.+?)~~"
)


def utf16(text):
    return text.encode("utf-16-le")


def covered(part, entity):
    """Raises if either end is inside a surrogate pair."""
    return utf16(part.text)[2 * entity.offset : 2 * (entity.offset + entity.length)].decode("utf-16-le")


def html_text(markup):
    return html.unescape(re.sub(r"<!--.*?-->|<[^<>]*>", "", markup, flags=re.DOTALL))


def seen(platform, part):
    if platform == "slack":
        return html_text(STANDARD.render(part.text))
    return part.text


def styled(platform, part):
    """(the text that is read, its emphasised stretches), for a part without code or links."""
    if platform == "telegram":
        return part.text, [(entity.type, covered(part, entity)) for entity in part.entities]
    if platform == "slack":
        page = STANDARD.render(part.text).replace("\u200b", "").replace("</p>\n", "\n\n").strip()
        found = [(TAGS[tag], html_text(text)) for tag, text in re.findall(r"<(strong|em|s)>(.*?)</\1>", page)]
        return html_text(page), found
    found = []

    def take(match):
        if match.lastgroup == "escaped":
            return match["escaped"]
        found.append((match.lastgroup.rstrip("_"), text := DISCORD_INLINE.sub(take, match[match.lastgroup])))
        return text

    return DISCORD_INLINE.sub(take, part.text).replace("\u200b", ""), found


def code_blocks(platform, part):
    """(language, code) of each block."""
    if platform == "telegram":
        return [(entity.language or "", covered(part, entity)) for entity in part.entities if entity.type == "pre"]
    if platform == "slack":
        found = [(token.info, token.content[:-1]) for token in STANDARD.parse(part.text) if token.tag == "code"]
    else:
        found = DISCORD_FENCE.findall(part.text)
    return [(language, code.replace("\u200b", "")) for language, code in found]


def assert_sendable(platform, parts):
    assert parts
    for part in parts:
        for text in (part.text, part.plain):
            assert text.replace("\u200b", "").strip()
            assert len(utf16(REPEAT_MARK + text)) // 2 <= LIMITS[platform]
            if platform == "slack":
                assert not re.search(r"<(@\w|!(channel|here|everyone|subteam))", text)
        assert len(part.entities) <= (100 if platform == "telegram" else 0)
        for entity in part.entities:
            assert entity.offset >= 0
            assert len(utf16(covered(part, entity))) == 2 * entity.length > 0
            assert (entity.type == "text_link") == bool(re.match(r"(?i)https?://\w", entity.url or ""))
