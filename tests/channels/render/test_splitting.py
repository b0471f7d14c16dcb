import re
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from channels.render.block_reader import read_blocks
from channels.render.read import read
from tests.channels.render.reading import SPLIT, assert_sendable, code_blocks, covered, seen

SHAPES = [
    "@ @ @. ", "@\n", "\n\n", "**@ *@* @** ", "~~@~~ ", "`@ <!here>` ", "[@ @](https://example.com/a_b?c&d) ",
    "[@](notes.md) ", "😀@👨‍👩‍👧 ", "<@> & ", "\n# @\n", "\n##### @\n", "\n- @\n  - @\n    1. @\n", "\n> @\n> > @\n\n",
    "\n```py\n@\n  @\n```\n", "\n\n    @\n\n", "\n\n| a | b |\n|-|-|\n| @ | @ |\n\n", "\n\n---\n", "@_*", "@。",
]  # fmt: skip
MARKUP = [
    *"*_`~[]()<>!#|-+=\\&:\n\n \t1.a😀\u200b\ud83d\r\x00",
    "```",
    "<!here>",
    "<@U1>",
    "http://a.bc",
    "&#10;",
    "    ",
]
CODE_LINES = ["x = 1", "    return a_b * 2", "", "```", "````js", "# no", "<!channel> &amp;", "😀" * 30, "\t- [a](b)"]


def repeated(choices, most):
    return st.lists(st.tuples(st.sampled_from(choices), st.integers(1, most)), min_size=1, max_size=8)


@settings(max_examples=30)
@given(repeated(SHAPES, 120))
def test_parts_fit_and_hold_every_word_once_in_order(name, shapes):
    numbers = count()
    markdown = re.sub("@", lambda _: f"w{next(numbers)}x", "start\n\n" + "".join(shape * n for shape, n in shapes))
    parts = SPLIT[name](markdown)
    assert_sendable(name, parts)
    words = re.findall(r"w\d+x", markdown)
    assert re.findall(r"w\d+x", "".join(seen(name, part) for part in parts)) == words
    assert re.findall(r"w\d+x", "".join(part.plain for part in parts)) == words


@settings(max_examples=200)
@given(st.lists(st.sampled_from(MARKUP)).map("".join) | st.text())
def test_only_blank_input_gives_no_message(name, markdown):
    if markdown.strip():
        assert_sendable(name, SPLIT[name](markdown))
    else:
        assert SPLIT[name](markdown) == []


@settings(max_examples=30)
@given(repeated(CODE_LINES, 200))
def test_code_stays_code_in_every_part(name, choices):
    lines = ["first", *(line for line, n in choices for _ in range(n))]
    parts = SPLIT[name]("~~~python\n" + "\n".join(lines) + "\n~~~")
    assert_sendable(name, parts)
    shown = []
    for part in parts:
        [(language, code)] = code_blocks(name, part)
        assert language == "python"
        shown += code.split("\n")
    assert list(filter(None, shown)) == list(filter(None, lines))


@pytest.mark.parametrize(
    ("unit", "joint"),
    [
        ("One line. More\nof the paragraph", "\n\n"),
        ("- An item. More\n  - and its child", "\n"),
        ("A line. With more words", "\n"),
        ("A sentence of some words.", " "),
        ("这是一个句子。", ""),
        ("word", " "),
        ("👨‍👩‍👧‍👦", ""),
        ("🇩🇪", ""),
        ("e\u0301\u0323", ""),
    ],
)
def test_a_cut_falls_at_the_largest_boundary_there_is(name, unit, joint):
    parts = SPLIT[name](joint.join([unit] * (9000 // len(unit))))
    assert 2 < len(parts) < 12
    for part in parts:
        assert not part.text.replace("•", "-").replace(unit, "").strip()


def test_a_heading_stays_with_its_text(name):
    for part in SPLIT[name](("## Heading\n\n" + "Some words. " * 70 + "\n\n") * 12):
        assert part.plain.startswith("Heading\n\nSome")


def test_a_style_goes_on_in_the_next_part():
    markdown = "**" + "word " * 1000 + "end**"
    for part in SPLIT["telegram"](markdown):
        assert [(entity.type, covered(part, entity)) for entity in part.entities] == [("bold", part.text)]
    for part in SPLIT["slack"](markdown) + SPLIT["discord"](markdown):
        assert part.text == f"**{part.plain}**"


def test_telegram_starts_a_new_part_before_it_runs_out_of_entities():
    parts = SPLIT["telegram"]("**a** b " * 250)
    assert_sendable("telegram", parts)
    assert sum(len(part.entities) for part in parts) == 250


EXTREMES = {
    "one word": "Q" * 100_000,
    "one grapheme": "Q" + "\u0301" * 10_000,
    "quotes": ">" * 5000 + " Q",
    "lists": "- " * 3000 + "Q",
    "indented lists": "".join("  " * depth + "- Q\n" for depth in range(40)),
    "lazy quote": "> Q\nQ\n" * 50,
    "brackets": "[" * 2000 + "Q" + "]" * 2000,
    "images": "![" * 300 + "Q" + "](b)" * 300,
    "emphasis": "*" * 3000 + "Q" + "*" * 3000,
    "backticks in code": "~~~\n" + "`" * 6000 + "Q",
    "blank code": "```\nQ" + " " * 9000 + "\n" * 9000 + "Q",
    "language": "```" + "Q" * 5000 + "\nQ",
    "escapes": "<&_" * 3000 + "Q",
    "long address": "[Q](https://example.com/" + "Q" * 5000 + ")",
    "escaped address": "[Q](https://example.com/" + "&" * 679 + ")",
    "long cell": "|a|b|\n|-|-|\n|" + "Q" * 9000 + "|Q|",
    "long heading cell": "|" + "Q" * 9000 + "|\n|-|",
    "many columns": "|a" * 500 + "\n" + "|-" * 500 + "\n" + "|Q\n" * 500,
}


@pytest.mark.parametrize("case", EXTREMES)
def test_extreme_input_fits_and_loses_nothing(name, case):
    parts = SPLIT[name](EXTREMES[case])
    assert_sendable(name, parts)
    assert sum(seen(name, part).count("Q") for part in parts) == EXTREMES[case].count("Q")


def test_a_long_definition_used_many_times_does_not_multiply_the_reply(name):
    markdown = "[a]: /" + "x" * 5000 + "\n\n" + "[a] " * 1000
    assert sum(len(part.text) for part in SPLIT[name](markdown)) < 10 * len(markdown)


def test_every_prefix_of_a_streamed_reply_renders(name):
    markdown = "# Hi\n\n- **a** [b](https://example.com)\n\n| a | b |\n|--|--|\n| 1 | 2 |\n\n> ```py\n> x\n> ```"
    for length in range(1, len(markdown)):
        assert_sendable(name, SPLIT[name](markdown[:length]))
    assert code_blocks(name, SPLIT[name]("Look:\n```py\nx = (")[0]) == [("py", "x = (")]


def test_threads_get_the_same_parts(name):
    replies = [shape * 40 for shape in SHAPES]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(SPLIT[name], replies)) == [SPLIT[name](reply) for reply in replies]


@given(st.text(st.sampled_from("aZ1 ,.!?'’é字²\u3164") | st.characters(categories=["L", "N"]), max_size=12))
def test_a_line_that_skips_the_parser_is_read_as_the_parser_would(line):
    assert read(line) == read_blocks(line)
