"""Every block, rich-text element and kind of file, as the model gets it."""

import pytest

from channels.errors import Refused
from tests.loopback.platform import eventually


def words(text, **style):
    return {"type": "text", "text": text, "style": style}


def section(*elements, type="rich_text_section"):
    return {"type": type, "elements": [words(each) if isinstance(each, str) else each for each in elements]}


def rich(*elements):
    return {"type": "rich_text", "elements": list(elements)}


def label(text, type="plain_text"):
    return {"type": type, "text": text}


def raw(text):
    return label(text, "raw_text")


@pytest.fixture
def heard(slack, host, channel, ada):
    async def heard(**fields):
        ts = await slack.write(slack.dm(ada), ada, **fields)
        return await eventually(lambda: next((each for each in host.offered if each.message_id == ts), None))

    return heard


URL = "https://a.test/?x=1&y=2"
ELEMENTS = [
    (words("Monday ", strike=True), "~~Monday~~"),
    (words("a<b", bold=True, code=True), "*`a<b`*"),
    (words("so", italic=True, underline=True), "_so_"),
    ({"type": "link", "url": URL, "text": "the list", "style": {"strike": True}}, f"~~the list ({URL})~~"),
    ({"type": "link", "url": URL}, URL),
    ({"type": "user", "user_id": "U1", "style": {"bold": True}}, "@U1"),
    ({"type": "canvas_user_mention", "user_id": "U1"}, "@U1"),
    ({"type": "usergroup", "usergroup_id": "S1"}, "@S1"),
    ({"type": "channel", "channel_id": "C1"}, "#C1"),
    ({"type": "broadcast", "range": "here"}, "@here"),
    ({"type": "emoji", "name": "tada"}, ":tada:"),
    ({"type": "emoji", "name": "wave", "skin_tone": 3}, ":wave::skin-tone-3:"),
    ({"type": "color", "value": "#F405B3"}, "#F405B3"),
    ({"type": "date", "timestamp": 86400, "format": "{date}"}, "1970-01-02 00:00 UTC"),
    ({"type": "date", "timestamp": 86400, "format": "{date}", "fallback": "2 January"}, "2 January"),
    ({"type": "tag", "text": "Urgent"}, "Urgent"),
    ({"type": "team", "team_id": "T1"}, "[team: T1]"),
    ({"type": "canvas", "file_id": "F1"}, "[canvas: F1]"),
    ({"type": "canvas_message_unfurl", "root_message_ts": "1.2"}, "[canvas_message_unfurl: 1.2]"),
    ({"type": "salesforce_data_field", "salesforce_record_id": "001"}, "[salesforce_data_field: 001]"),
    *(
        ({"type": type, "url": URL, "text": "it"}, f"it ({URL})")
        for type in ("attachment_mention", "citation", "file", "list_record", "message_mention")
    ),
    *(({"type": f"{kind}_mention", "text": "Leave"}, "Leave") for kind in ("work_object", "workflow")),
]


async def test_every_rich_text_element_is_read(heard):
    for element, expected in ELEMENTS:
        assert (await heard(blocks=[rich(section(element))])).text == expected


def items(*texts, **how):
    return {"type": "rich_text_list", "elements": list(map(section, texts)), **how}


IMAGE = {"type": "image", "image_url": URL, "alt_text": "a cat"}
CARD = {"type": "card", "title": label("Pears"), "subtitle": label("ripe"), "body": label("*12* crates", "mrkdwn")}
TASK = {"type": "task_card", "title": "Count", "output": rich(section("12")), "sources": [{"type": "url", "url": URL}]}
BUTTONS = [{"type": "button", "text": label("Open"), "url": URL}, {"type": "button", "text": label("Mute")}]
BLOCKS = [
    (
        rich(section("Do:\n"), items("a", "b", style="ordered", offset=2), items("c", indent=1)),
        "Do:\n3. a\n4. b\n    • c",
    ),
    (rich(section("a\nb", type="rich_text_quote")), "> a\n> b"),
    (rich(section("cp ~a~ <@U1>", type="rich_text_preformatted")), "```\ncp ~a~ <@U1>\n```"),
    ({"type": "header", "text": label("A > B")}, "A > B"),
    ({"type": "alert", "text": label("Full"), "level": "error"}, "Full"),
    ({"type": "markdown", "text": "**so** ~~not~~"}, "**so** ~~not~~"),
    (
        {"type": "section", "text": label("~old~ new", "mrkdwn"), "accessory": IMAGE},
        f"~~old~~ new\n[image: a cat ({URL})]",
    ),
    ({"type": "context", "elements": [label("by CI")]}, "by CI"),
    ({"type": "actions", "elements": BUTTONS}, f"Open ({URL})"),
    ({"type": "context_actions", "elements": [{"type": "feedback_buttons"}]}, ""),
    ({"type": "divider"}, ""),
    (IMAGE, f"[image: a cat ({URL})]"),
    ({"type": "video", "title": label("Demo"), "video_url": URL}, f"Demo\n{URL}"),
    ({"type": "file", "external_id": "plan", "source": "remote"}, "[file: plan]"),
    ({"type": "call", "call": {"v1": {"join_url": URL}}}, f"[call: {URL}]"),
    ({"type": "input", "label": label("Name"), "element": {"type": "plain_text_input"}}, "Name"),
    ({"type": "carousel", "elements": [CARD]}, "Pears\nripe\n*12* crates"),
    (
        {"type": "container", "title": label("Box"), "child_blocks": [{"type": "header", "text": label("In")}]},
        "Box\nIn",
    ),
    ({"type": "plan", "title": "Steps", "tasks": [TASK]}, f"Steps\nCount\n12\n{URL}"),
    ({"type": "data_table", "caption": "Stock", "rows": [[raw("a"), raw("b")]]}, "Stock\n| a | b |"),
    ({"type": "data_visualization", "title": "Sales", "chart": {"value": 7}}, 'Sales\n{"value": 7}'),
    ({"type": "not_invented_yet", "text": label("its words")}, "its words"),
]


async def test_every_block_is_read(heard):
    for block, expected in BLOCKS:
        assert (await heard(blocks=[block])).text == expected


async def test_a_pasted_table_keeps_each_value_in_its_column(heard):
    rows = [
        [raw("Item"), raw("Notes"), raw("Crates")],
        [raw("quince"), rich(), raw("4107")],
        [raw("fig"), None, {"type": "raw_number", "value": 4417}],
        [None, rich(section("a|b\n", {"type": "link", "url": URL, "text": "c"})), {"type": "raw_number", "value": 0}],
    ]
    table = {"fallback": "[no preview available]", "blocks": [{"type": "table", "rows": rows}]}
    assert (await heard(text="Sum it", attachments=[table])).text.splitlines() == [
        "Sum it",
        "| Item | Notes | Crates |",
        "| quince |  | 4107 |",
        "| fig |  | 4417 |",
        rf"|  | a\|b<br>c ({URL}) | 0 |",
    ]


@pytest.mark.parametrize(
    ("text", "expected"), [("New alert", "New alert\ndb-1 is full"), ("db-1 is full", "db-1 is full")]
)
async def test_an_apps_text_is_read_beside_its_blocks_unless_it_repeats_them(heard, text, expected):
    assert (await heard(text=text, bot_id="B1", blocks=[rich(section("db-1 is full"))])).text == expected


async def test_a_typed_message_is_read_once_and_from_its_text_if_its_blocks_make_no_sense(heard):
    nested = rich(section("Pack ~these~ things"), items("crates", style="ordered", indent=1))
    assert (await heard(text="Pack ~these~ things\n    a. crates", blocks=[nested])).text == (
        "Pack ~these~ things\n    1. crates"
    )
    assert (await heard(text="ask Grace", blocks=[rich(section({"type": "user"}))])).text.startswith("ask Grace\n")


async def test_names_that_only_the_text_has_are_kept(heard):
    elements = section({"type": "usergroup", "usergroup_id": "S1"}, " in ", {"type": "channel", "channel_id": "C1"})
    message = await heard(text="<!subteam^S1|@ops> in <#C1|dev>", blocks=[rich(elements)])
    assert (message.text, message.mentions_others) == ("@ops in #dev", True)


async def test_only_struck_words_get_two_tildes(heard):
    kept = "3~5 or 8~9, ~/a and ~/b, ~5 to ~6, `~x~`"
    assert (await heard(text=f"for ~Monday~ Friday, {kept}")).text == f"for ~~Monday~~ Friday, {kept}"


async def test_a_shared_message_brings_its_origin_its_blocks_and_its_file(slack, channel, heard):
    blocks = [{"message": {"blocks": [rich(section(words("old", strike=True)))]}}]
    share = {"is_share": True, "author_name": "Grace", "channel_name": "dev", "text": "~old~", "message_blocks": blocks}
    message = await heard(attachments=[share | {"files": [slack.keep(("a.txt", b"figs", "text/plain"))]}])
    [forward] = message.forwarded
    assert (message.text, message.attachments, forward.name, forward.text) == ("", (), "Grace in #dev", "~~old~~")
    assert await channel.download(forward.attachments[0], 100) == b"figs"


async def test_a_file_from_another_organisation_is_asked_about(slack, heard):
    clip = slack.keep(("clip.webm", b"sound", "video/webm"), subtype="slack_audio", duration_ms=4000)
    stubs = [{"id": id, "file_access": "check_file_info"} for id in (clip["id"], "FGONE")]
    found, gone = (await heard(subtype="file_share", files=stubs)).attachments
    assert (found.name, found.kind, found.seconds, gone.file_id) == ("clip.webm", "audio", 4, "FGONE")


CANVAS = b"""<div class="quip-canvas-content"><style>p {color: red}</style><h1 id="temp:C:1">Sign in to the orchard</h1>
<p id="temp:C:2">Pick <del>Monday</del> Friday &amp; see <lnk href="https://a.test/">the map</lnk></p>
<ul><li class="checked"><span>ladders</span><br/></li><li>crates<ul><li>small</li></ul></li></ul>
<table><tr><td><p>Item</p></td><td></td><td>7</td></tr></table><pre>a
  b</pre></div>"""


async def test_a_canvas_is_read_as_markdown_and_a_sign_in_page_is_not(slack, channel, heard):
    canvas = slack.keep(("Plan_", CANVAS, "text/html"), mimetype="application/vnd.slack-docs", size=9, title="Plan")
    [attachment] = (await heard(subtype="document_mention", document_mention={"file_id": canvas["id"]})).attachments
    assert (attachment.name, *(await channel.download(attachment, 1000)).decode().splitlines()) == (
        "Plan",
        "# Sign in to the orchard",
        "Pick ~~Monday~~ Friday & see the map (https://a.test/)",
        *("- [x] ladders", "- crates", "  - small"),
        "|  Item  |  | 7 |",
        *("```", "a", "  b", "```"),
    )
    slack.asks_to_sign_in = True
    with pytest.raises(Refused, match="sign-in page"):
        await channel.download(attachment, 1000)


async def test_every_other_kind_of_file_is_read_or_described(slack, channel, heard):
    rows = slack.keep(("rows", b"a,b", "text/csv"))["url_private"]
    sender = {"from": [{"original": "Grace <g@a.test>"}], "subject": "Figs"}
    files = [
        slack.keep(("a.py", b"pass", "text/plain"), mode="snippet"),
        slack.keep(("a.html", b"<p>a</p>", "text/html")),
        slack.keep(("Tasks", b"{}", "application/vnd.slack-list"), filetype="list", list_csv_download_url=rows),
        slack.keep(("Figs", b"<p>Sign in to pay</p>", "text/html"), filetype="email", size=1, **sender),
        slack.keep(
            ("a.mp4", b"film", "video/mp4"), subtype="slack_video", transcription={"preview": {"content": "Hi"}}
        ),
        slack.keep(("old.txt", b"", "text/plain"), mode="hidden_by_limit"),
        slack.keep(("Budget", b"", "text/plain"), is_external=True, url_private="https://drive.test/1"),
        {"id": "FGONE", "mode": "tombstone"},
    ]
    *readable, hidden, external = (await heard(subtype="file_share", files=files)).attachments
    assert [(each.kind, each.text, await channel.download(each, 100)) for each in readable] == [
        ("file", "", b"pass"),
        ("file", "", b"<p>a</p>"),
        ("file", "", b"a,b"),
        ("file", "An e-mail from Grace <g@a.test>: Figs", b"Sign in to pay"),
        ("audio", "Hi", b"film"),
    ]
    with pytest.raises(Refused, match="plan hides it"):
        await channel.download(hidden, 100)
    assert (external.file_id, external.text.endswith("https://drive.test/1")) == (None, True)
