import html
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.channels.render.reading import SPLIT, STANDARD, code_blocks, covered, seen


def only(name, markdown):
    [part] = SPLIT[name](markdown)
    return part


@pytest.mark.parametrize(
    "text",
    [
        "It costs $5 and $10 (about ~8 €), R&D says!",
        "Add ANTHROPIC_API_KEY=... to .env",
        "See https://example.com/pkg/__init__.py?a=1&b=_2.",
        "#general, [1] and a | b\n-5 or 3.14",
    ],
)
def test_ordinary_text_is_sent_as_written(name, text):
    assert only(name, text).text == text


@pytest.mark.parametrize("text", ["Use <tags> and List<int>", "<div>\nhi\n</div>", "42.", "#", "[note]: important"])
def test_text_that_looks_like_markup_is_shown(name, text):
    assert seen(name, only(name, text)).strip() == text


def test_a_file_with_a_bom_and_crlf_reads_the_same(name):
    assert SPLIT[name]("\ufeff# a\r\n\r\n```\r\nb\r\nc\r\n```\r\n") == SPLIT[name]("# a\n\n```\nb\nc\n```\n")


def test_telegram_entities():
    part = only("telegram", "# 😀 T\n\n*i* ~~s~~ **b `__init__`** [`l`](https://example.com)\n\n> q\n> > r")
    assert part.text == "😀 T\n\ni s b __init__ l\n\nq\n\nr"
    assert [(entity.type, covered(part, entity), entity.url) for entity in part.entities] == [
        ("bold", "😀 T", None),
        ("italic", "i", None),
        ("strikethrough", "s", None),
        ("bold", "b ", None),
        ("code", "__init__", None),
        ("text_link", "l", "https://example.com"),
        ("blockquote", "q\n\nr", None),
    ]
    assert "l (https://example.com)" in part.plain


@pytest.mark.parametrize(
    "url", ["tg://user?id=1", "docs/a.md", "http://localhost:80", "javascript:x", "http://a.bc:99999", "http://"]
)
def test_an_address_that_cannot_be_a_link_stays_visible(name, url):
    part = only(name, f"[here]({url})")
    assert (part.text, part.entities) == (f"here ({url})", ())


@pytest.mark.parametrize("name", ["slack", "discord"])
@pytest.mark.parametrize(
    ("markdown", "written"),
    [
        ("__a a__ _b_ ~~c~~ `__init__`", "**a a** *b* ~~c~~ `__init__`"),
        ("Title\n===\n#### Small", "# Title\n\n**Small**"),
        ("![cat](https://example.com/c.png)", "[cat](https://example.com/c.png)"),
        ("[a][r]\n\n[r]: https://example.com/(x) 'T'", "[a](https://example.com/%28x%29) (T)"),
        ("    code", "```\ncode\n```"),
        ("```py a.py\nx\n```", "py a.py\n\n```py\nx\n```"),
        ("***", "────────────"),
        ("&copy; &#42;a&#42;", r"© \*a\*"),
        ("* [x] a\n    * [ ] b\n\n1. c\n1. d", "- ☑ a\n  - ☐ b\n\n1. c\n2. d"),
        ("1. a\n   ```\n   b\n   ```\n2. c", "1. a\n\n```\nb\n```\n\n2. c"),
        ("> a\n>\n> > b", "> a\n> \n> b"),
        ("\\# a\n\\- b\n1\\. c", "\\# a\n\\- b\n1\\. c"),
        ("`` a`b ``", "`` a`b ``"),
    ],
)
def test_markdown_is_rewritten_in_what_both_platforms_have(name, markdown, written):
    assert only(name, markdown).text == written


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"*_`~[]()<>!#|-+=\\&:;1.a ", "\n", "amp;"])).map("".join))
def test_literal_text_is_never_read_as_markup_on_slack(text):
    text = "\n".join(filter(None, map(str.strip, text.split("\n")))) or "a"
    literal = "".join(c if c.isalnum() or c.isspace() else f"&#{ord(c)};" for c in text)
    assert STANDARD.render(only("slack", literal).text) == f"<p>{html.escape(text)}</p>\n"


@pytest.mark.parametrize("ping", ["<!channel>", "<!here|here>", "<!everyone>", "<!subteam^S1>", "<@U123>"])
@pytest.mark.parametrize("shape", ["{}", "`{}`", "```\n{}\n```", "|a|\n|-|\n|`{}`|", "[{}](https://example.com)"])
def test_slack_shows_a_ping_without_making_it(ping, shape):
    part = only("slack", shape.format(ping))
    assert ping[:2] not in part.text + part.plain
    assert ping in seen("slack", part).replace("\u200b", "")
    assert ping in html.unescape(part.plain)


def test_slack_leaves_other_code_alone():
    markdown = "```html\n<!DOCTYPE html><!-- a &amp; b --> x <@ y\n```"
    assert only("slack", markdown).text == markdown


def test_discord_markup_that_markdown_lacks_is_escaped():
    assert only("discord", "a || b || c\n-# d @everyone").text == "a \\|\\| b \\|\\| c\n\\-# d @everyone"


def test_discord_plain_has_no_live_markup():
    assert only("discord", "**a**\n```\n# b_ *c* `d`\n```").plain == "a\n\n\\# b\\_ \\*c\\* \\`d\\`"


def test_discord_does_not_mask_a_link_with_an_address():
    part = only("discord", "<https://a.com> [https://b.com](https://c.com)")
    assert part.text == "<https://a.com> https://b.com (<https://c.com>)"


def test_a_table_is_aligned_by_display_width(name):
    part = only(name, "| Name | n |\n|---|--:|\n| 太郎太 | 1 |\n| **e\u0301** 😀 | 200 |\n| `a|b` | 3 |\n| x |")
    grid = "Name      n\n──────  ───\n太郎太    1\ne\u0301 😀    200\na|b       3\nx"
    assert code_blocks(name, part) == [("", grid)]


def test_a_row_with_too_many_cells_keeps_them(name):
    assert "1  2 | 3" in only(name, "| a | b |\n|-|-|\n| 1 | 2 | 3 |").text


def test_a_long_table_repeats_its_header(name):
    parts = SPLIT[name]("| id | city |\n|-|-|\n" + "".join(f"| {n} | Oslo |\n" for n in range(100, 1000)))
    rows = []
    for part in parts:
        [(_, code)] = code_blocks(name, part)
        assert code.startswith("id   city\n───  ────\n")
        rows += code.split("\n")[2:]
    assert len(parts) > 2
    assert rows == [f"{n}  Oslo" for n in range(100, 1000)]


@pytest.mark.parametrize(
    ("cell", "shown"),
    [("~~x~~", "x"), ("x" * 70, "x" * 70), ("x<br>y", "x\ny"), ("[x](https://a.com)", "x (https://a.com)")],
)
def test_a_table_that_monospace_cannot_hold_becomes_records(name, cell, shown):
    part = only(name, f"| Name | Note |\n|-|-|\n| Ann | {cell} |\n| Bo | |")
    assert part.plain == f"Name: Ann\nNote: {shown}\n\nName: Bo"
    assert not code_blocks(name, part)


def test_a_plain_reply_loads_no_sdk_no_parser_and_no_unicode_tables():
    script = (
        "import sys, channels.discord.render, channels.slack.render, channels.telegram.render as r; r.split('hi');"
        "print({'telegram', 'discord', 'slack_sdk', 'wcwidth', 'regex', 'markdown_it'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
