from dataclasses import replace
from datetime import UTC, datetime

import pytest

from channels.types import REPEAT_MARK, Button
from tests.channels.telegram.conftest import outgoing

TABLE = "| Item | Notes | Crates |\n|---|---|--:|\n| **quince** | | 4107 |\n| `a==b` $5 | <b>x</b> |"
ROWS = [["Item", "Notes", "Crates"], ["quince", "", "4107"], ["a==b $5", "<b>x</b>", ""]]


@pytest.fixture
def answer(telegram, dm):
    channel = telegram.adapter("work")

    async def answer(markdown, **fields):
        for part in channel.split(markdown):
            await channel.send(replace(outgoing(dm, **fields), part=part))

    return answer


async def test_only_an_answer_with_a_table_is_a_rich_message(telegram, answer):
    prose = "# Stock\n\n1. one\n3. three\n\n> a *quote*\n\n```sh\nls\n```"
    await answer(prose)
    await answer(TABLE, preview=True)
    assert telegram.calls["sendRichMessage"] == 0
    await answer(f"{prose}\n\n{TABLE}\n\n{TABLE}\n\nThe end.", buttons=(Button("Stop", "/stop"),))
    shown = telegram.shown[-1]
    blocks = telegram.sent[shown.chat, shown.id]["rich_message"]["blocks"]
    assert [block["type"] for block in blocks] == [
        "heading",
        "paragraph",
        "blockquote",
        "pre",
        "table",
        "table",
        "paragraph",
    ]
    assert [cell["align"] for cell in blocks[4]["cells"][1]] == ["left", "left", "right"]
    assert shown.text.startswith("Stock\n1. one\n3. three\na quote\nls\n")
    assert (telegram.tables, shown.buttons, telegram.refusals) == ([ROWS, ROWS], {"Stop": "/stop"}, [])


@pytest.mark.parametrize(
    ("count", "note"), [(900, ""), (400, "short"), (100, "too wide " * 9)], ids=["rows", "grid", "records"]
)
async def test_a_table_over_several_messages_keeps_every_row_under_its_header(telegram, answer, count, note):
    rows = [[str(number), note.strip()] for number in range(count)]
    await answer("| Item | Note |\n|-|-|\n" + "\n".join(f"| {' | '.join(row)} |" for row in rows))
    assert len(telegram.tables) == len(telegram.shown) > 1
    assert all(table[0] == ["Item", "Note"] for table in telegram.tables)
    assert [row for table in telegram.tables for row in table[1:]] == rows


@pytest.mark.parametrize(
    "markdown",
    [
        "|" + "h|" * 21 + "\n|" + "-|" * 21 + "\n|" + "7|" * 21,
        "|h|i|\n|-|-|\n|" + "7 " * 3000 + "|7|",
    ],
    ids=["columns", "cell"],
)
async def test_a_table_beyond_telegrams_limits_arrives_as_text(telegram, answer, markdown):
    await answer(markdown)
    assert "".join(telegram.texts()).count("7") == markdown.count("7")
    assert (telegram.tables, telegram.refusals) == ([], [])


async def test_a_server_without_rich_messages_is_asked_once(telegram, answer):
    telegram.lacking.add("sendRichMessage")
    await answer(TABLE)
    await answer(TABLE)
    assert (["4107" in text for text in telegram.texts()], telegram.calls["sendRichMessage"]) == ([True] * 2, 1)


async def test_a_refused_table_arrives_as_text_and_a_repeat_is_marked(telegram, answer):
    telegram.refuse_formatting = True
    await answer(TABLE)
    telegram.refuse_formatting = False
    await answer(TABLE, unsure_since=datetime.now(UTC))
    assert "4107" in telegram.texts()[0] and telegram.texts()[1].startswith(REPEAT_MARK.strip())
    assert telegram.tables == [ROWS]


async def test_telegram_is_made_to_fetch_no_address(telegram, answer):
    bait = '![chart](https://example.com/a.png) <img src="https://example.com/b.png"> https://example.com/c'
    for markdown in (bait, f"{bait}\n\n{TABLE}", f"|a|\n|-|\n|{bait}|"):
        await answer(markdown)
        await answer(markdown, preview=True)
    assert (len(telegram.tables), telegram.fetched, telegram.refusals) == (2, [], [])
    assert "'url': 'https://example.com/a.png'" in str(telegram.sent)
