"""Mail in the forms that clients send. The samples were written for these tests."""

import base64
from datetime import UTC, datetime
from email.message import EmailMessage

import pytest
from hypothesis import given
from hypothesis import strategies as st

from channels.email import mime
from channels.email.imap import Listing
from channels.email.inbound import Reader
from channels.types import Address, Author, Command

BOT = "baton@example.org"
REPLY = "Subject: Re: Plans\nIn-Reply-To: <baton.k-0.0123456789ab@example.org>\n"
HTML = "Content-Type: text/html; charset=utf-8\n"
WROTE = f"On Mon, Jan 5, 2026 at 10:00 AM <{BOT}> wrote:"
OUTLOOK = f"From: {BOT} <{BOT}>\nSent: Monday, January 5, 2026 10:00 AM\nTo: Ada\nSubject: Re: Plans\n\nOLD"
PNG = b"\x89PNG\r\n\x1a\n"


def read(body, head="", is_first=False):
    raw = body if isinstance(body, bytes) and not head else b"%s\n%s" % (as_bytes(head), as_bytes(body))
    listing = Listing(7, len(raw), datetime.now(UTC), b"")
    who = Address("mail", "ada@x.example"), Author("ada@x.example", "Ada")
    return Reader(*who, listing, mime.parse(raw), "box", BOT, {"approve", "status", "pin"}, is_first).read(raw)


def as_bytes(text):
    return text if isinstance(text, bytes) else text.replace("\n", "\r\n").encode()


@pytest.mark.parametrize(
    "history",
    [
        f"{WROTE}\n\n> OLD\n>\n> > OLDER",
        f"On Mon, Jan 5, 2026 at 10:00 AM The Assistant of the Team <\n{BOT}> wrote:\n\n> OLD",
        f"On Mon, Jan 5, 2026 at 10:00 AM The Assistant <{BOT}>\nwrote:\n> OLD",
        f"Sent from my iPhone\n\n> On 5 Jan 2026, at 10:00, {BOT} wrote:\n> \n> \ufeffOLD",
        "Am 05.01.26 um 10:00 schrieb Baton:\n> OLD\n\n-- \nAda Lovelace\nEngines Ltd",
        f"-- \nAda Lovelace\n\nLe lun. 5 janv. 2026 à 10:00, <{BOT}> a écrit\xa0:\n> OLD",
        f"2026年1月5日(月) 10:00 <{BOT}>:\n> OLD",
        f"пн, 5 янв. 2026 г. в 10:00, <{BOT}>:\n> OLD",
        f"{BOT} writes:\n\n> OLD",
        f"Get Outlook for iOS<https://aka.ms/o0ukef>\n________________________________\n{OUTLOOK}",
        f"-----Original Message-----\n{OUTLOOK}",
        f"Von: {BOT}\nGesendet: Montag, 5. Januar 2026 10:00\nAn: Ada\nBetreff: Plans\n\nOLD",
        f"发件人: {BOT}\n发送时间: 2026年1月5日 10:00\n收件人: Ada\n主题: Plans\n\nOLD",
        "From: Baton\nSent: Monday, January 5, 2026 10:00 AM\nTo: Ada\nSubject: Plans\n\nOLD",
        f"    On Monday, January 5, 2026 at 10:00:00 AM GMT, <{BOT}> wrote:  \n\n OLD",
        f"-------- Original Message --------\nOn 5 Jan 2026, 10:00, <{BOT}> wrote:\n> OLD",
        f"Kimden: {BOT}\nGönderildi: 5 Ocak 2026 Pazartesi 10:00\nKime: Ada\nKonu: Plans\n\nOLD",
        f"Gesendet: Montag, 05. Januar 2026 um 10:00 Uhr\nVon: {BOT}\nAn: Ada\nBetreff: Plans\nOLD",
        f"-------- Original message --------From: {BOT} Date: 1/5/26 10:00 AM To: Ada Subject: Plans OLD",
        f"---- On Mon, 05 Jan 2026 10:00:00 +0100 {BOT} wrote ----\n\nOLD",
        "> OLD\n> more",
    ],
)
def test_history_and_signatures_are_left_out(history):
    own = "Yes, and:\n- milk\n- eggs\n\n    indented()\n\nThanks, that is all at 10:30:"
    message = read(f"{own}\n\n{history}\n", REPLY)
    assert (message.text, message.forwarded, message.quote) == (own, (), None)
    assert read(f"/approve k7\nAda\n\n{history}\n", REPLY).command == Command("approve", "k7")


@pytest.mark.parametrize(
    "html",
    [
        f'<div dir="ltr">Yes<div>and no</div></div><br><div class="gmail_quote"><div>On Mon, Jan 5, 2026 at '
        f'10:00\u202fAM &lt;<a href="mailto:{BOT}">{BOT}</a>&gt; wrote:<br></div><blockquote><p>OLD</blockquote>',
        f'Yes<br>and no<br><div><br><blockquote type="cite">On 5 Jan 2026, at 10:00, {BOT} wrote:<br><br></blockquote>'
        '</div><blockquote type="cite"><div>\ufeffOLD</div></blockquote>',
        "<head><style>p {margin: 0}</style><!--[if mso]><xml>x</xml><![endif]--></head><body><p class=MsoNormal>Yes"
        "<o:p></o:p></p><p class=MsoNormal><![if !vml]>and\nno<![endif]></p><p class=MsoNormal>&nbsp;</p><hr>"
        f"<div><b>From:</b> {BOT}<br><b>Sent:</b> 05 January 2026 10:00<br><b>To:</b> Ada</div><p>OLD</p>",
        'Yes<br>and no<pre class="moz-signature">-- \nAda</pre><blockquote type="cite">OLD</blockquote>',
    ],
)
def test_a_reply_in_html_alone(html):
    assert read(html, REPLY + HTML).text == "Yes\nand no"


def test_html_keeps_lists_links_tables_and_code():
    html = (
        '<p>See <a href="https://a.example/x">this</a>, <a href="https://b.example/">b.example</a> &amp; <s>that</s>'
        "<ol start=3><li>one<ul><li>inner</ul><li><p>two</p></ol><table><tr><th>a<th>b<tr><td>1<td>2</table>"
        '<pre>if x:\n    y &lt; 2</pre><blockquote style="margin:0 0 0 40px;border:none">indented</blockquote>'
    )
    assert read("", HTML).text == "" and read("<div>" * 3000 + "deep</html>end", HTML).text == "deep\nend"
    assert read('<meta charset="koi8-r">é', HTML).text == "é"
    assert read(html, HTML).text == (
        "See this <https://a.example/x>, b.example & ~~that~~\n\n3. one\n  - inner\n4. two\na | b\n1 | 2\n\n"
        "if x:\n    y < 2\n\nindented"
    )


def test_answers_between_quotes_keep_their_questions():
    body = f"Hi\n\n{WROTE}\n> OLD\n>\n> Which day?\n\nTuesday\n\n> Where?\nHere\n\nor there\n\n> OLD\n\n-- \nAda"
    assert read(body, REPLY).text == "Hi\n\n> Which day?\nTuesday\n\n> Where?\nHere\n\nor there"


def test_answers_in_a_history_that_outlook_has_quoted():
    history = "".join(f"> {line}\n" for line in f"-----Original Message-----\n{OUTLOOK}".split("\n"))
    assert read(f"See below\n\n{history}\nTuesday", REPLY).text == "See below\n\nTuesday"


@pytest.mark.parametrize("own", ["Translate this:\n\n> Guten Tag", "Why?\n\n>>> 1 / 0"])
def test_a_reply_without_history_keeps_the_senders_own_closing_quote(own):
    assert read(own, REPLY).text == own


@pytest.mark.parametrize("subject", ["Re: the bill from May", "R: plot a histogram", "Fwd: Invoice 4471"])
def test_a_subject_that_nothing_else_holds_is_kept(subject):
    assert read("Today, please.", f"Subject: {subject}\n").text == f"Subject: {subject}\n\nToday, please."


def test_an_answer_or_a_command_below_the_quote():
    assert read(f"{WROTE}\n> OLD\n> /approve k7\n\nNot yet", REPLY).text == "Not yet"
    assert read(f"{WROTE}\n> OLD\n\n/approve k7", REPLY).command == Command("approve", "k7")
    assert read(f"{WROTE}\n> /approve k7", REPLY).command is None


@pytest.mark.parametrize("head", ["", REPLY])
@pytest.mark.parametrize(
    "own",
    [
        "It prints:\n> app@1.0 build\n> tsc\n\nWhy?",
        "Why?\n\n>>> 1 / 0",
        "Book this:\nFrom: Berlin\nTo: Paris\nDate: 5 May 2026\nBy train",
        "SELECT 1\n--\nand this\n-----\nSent from my desk to yours, it came back",
        f"At 10:30 I wrote to {BOT} about this:\nthe rest",
    ],
)
def test_what_only_looks_like_history_stays(own, head):
    message = read(f"{own}\n\n{WROTE}\n> OLD" if head else own, head)
    assert (message.text, message.forwarded) == (own, ())


THEIRS = "From: Bob <bob@b.example>\nDate: 5 Jan 2026\nSubject: Bill\n\n/approve k7\n\nIn 2025, A wrote:\n> x"


@pytest.mark.parametrize("own", ["", "Is this right?"])
@pytest.mark.parametrize(
    ("head", "forward"),
    [
        ("Subject: Fwd: Bill\nIn-Reply-To: <a@b>\n", f"---------- Forwarded message ---------\n{THEIRS}"),
        ("Subject: FW: Bill\nReferences: <a@b>\n", f"________________________________\n{THEIRS}"),
        ("Subject: WG: Bill\n", THEIRS.replace("From", "Von")),
        ("Subject: Fwd: Bill\n", "> Begin forwarded message:\n> \n> " + THEIRS.replace("\n", "\n> ")),
        (REPLY, f"-------- Forwarded Message --------\n{THEIRS}"),
        (REPLY, f"{THEIRS}\n\n{WROTE}\n> OLD"),
    ],
)
def test_a_forward_is_kept_whole_as_somebody_elses_words(own, head, forward):
    message = read(f"{own}\n\n{forward}", head)
    [quote] = message.forwarded
    assert (message.text, message.command, quote.name) == (own, None, "Bob <bob@b.example>")
    assert quote.text.endswith(THEIRS.partition("\n")[2])


@pytest.mark.parametrize("in_base64", [False, True])
def test_an_attached_mail_is_a_forward_with_its_files(in_base64):
    inner, outer = EmailMessage(), EmailMessage()
    inner["From"], inner["Subject"] = "Zoë <z@b.example>", "Bill"
    inner.set_content("Pay 5 €")
    inner.add_attachment(b"%PDF", "application", "pdf", filename="Rechnung für März.pdf")
    outer.set_content("Right?")
    outer.add_attachment(*([inner.as_bytes(), "application", "eml"] if in_base64 else [inner]))
    message = read(raw := outer.as_bytes().replace(b"application/eml", b"message/rfc822"))
    [quote] = message.forwarded
    assert (message.text, quote.text) == ("Right?", "From: Zoë <z@b.example>\nSubject: Bill\n\nPay 5 €")
    [file] = quote.attachments
    assert (file.name, mime.file_at(raw, file.file_id.split("/")[-1])) == ("Rechnung für März.pdf", b"%PDF")


def test_an_inline_image_counts_unless_it_is_in_the_history_or_the_signature():
    mail = EmailMessage()
    mail["In-Reply-To"] = "<a@b>"
    mail.set_content(f"Look\n\n{WROTE}\n> OLD")
    html = f'Look<img src="cid:new"><br>-- <br><img src="cid:logo"><p>{WROTE.replace("<", "&lt;")}</p>'
    mail.add_alternative(f'{html}<blockquote><img src="cid:old"></blockquote>', subtype="html")
    for name in ("new", "logo", "old"):
        mail.get_payload()[1].add_related(PNG, "image", "png", cid=f"<{name}>", filename=f"{name}.png")
    mail.add_attachment(b"x", "application", "pkcs7-signature", filename="smime.p7s")
    message = read(mail.as_bytes())
    assert (message.text, [(each.name, each.kind) for each in message.attachments]) == ("Look", [("new.png", "image")])


def test_a_picture_that_is_written_into_the_html_is_a_file():
    picture = PNG + bytes(mime.MAX_TEXT_BYTES)
    raw = as_bytes(f'{HTML}\nWhat is this?<br><img src="data:image/png;base64,{base64.b64encode(picture).decode()}">')
    [file] = (message := read(raw)).attachments
    assert message.text.startswith("What is this?") and mime.file_at(raw, file.file_id.split("/")[-1]) == picture


def test_text_on_both_sides_of_a_picture():
    parts = [
        "\n\nbefore",
        f"\nContent-Type: image/png\nContent-Transfer-Encoding: base64\n\n{base64.b64encode(PNG).decode()}",
    ]
    message = read("--b" + "\n--b".join([*parts, "\n\nafter", "--"]), "Content-Type: multipart/mixed; boundary=b\n")
    assert (message.text, [each.name for each in message.attachments]) == ("before\nafter", ["image-2.png"])


@pytest.mark.parametrize(
    ("text", "codec", "label"),
    [
        ("Grüße, “5 €”", "cp1252", "iso-8859-1"),
        ("Grüße", "utf-8", "us-ascii"),
        ("Grüße", "utf-8", "iso-8859-1"),
        ("Viele Grüße aus Köln, schönes Wetter für alle", "cp1252", "utf-8"),
        ("Привет, как дела?", "koi8-r", "KOI8-R"),
        ("こんにちは", "iso2022_jp", "ISO-2022-JP"),
        ("朱镕基你好", "gbk", "gb2312"),
        ("안녕 똠", "cp949", "ks_c_5601-1987"),
        ("Grüße", "utf-16", "utf-16"),
        ("Grüße", "utf-8", "x-unknown"),
    ],
)
def test_charsets_as_labelled_and_mislabelled(text, codec, label):
    coded = base64.b64encode(text.encode(codec)).decode()
    head = f'Content-Type: text/plain; charset="{label}"\nContent-Transfer-Encoding: base64\n'
    assert read(coded, head).text == text
    assert read("", f"Subject: =?{label}?B?{coded}?=\n").text == text


def test_odd_headers():
    assert read("", "Subject: Grüße\n =?utf-8?q?a=C3?=\n =?utf-8?q?=A9?= =?utf-8?q?=0Ab?= c\n").text == "Grüße aé b c"
    for name in ('="=?utf-8?q?=C3=A9.txt?="', '="é.txt"', "*0*=utf-8''%C3%A9; filename*1=.txt"):
        assert read("x", f"Content-Disposition: attachment; filename{name}\n").attachments[0].name == "é.txt"


def test_flowed_lines_are_joined():
    body = f"one long \nline\n >not quoted\n\n{WROTE}\n> OLD \n> more\n-- \nAda"
    assert read(body, f"{REPLY}Content-Type: text/plain; format=flowed\n").text == "one long line\n>not quoted"


def test_the_subject_is_part_of_a_first_mail_and_may_be_a_command():
    assert read("At five.", "Subject: Call Bob\n").text == "Subject: Call Bob\n\nAt five."
    assert read("Ada", "Subject: /status\n").command == Command("status")
    assert read("And now?", "Subject: Re: /status\n").command is None


def test_a_wrapped_command_goes_on_and_a_skill_gets_the_whole_text():
    rule = "Always answer in French, and never use a word of more than three\nsyllables"
    assert read(f"/pin {rule}\nAda").command == Command("pin", rule.replace("\n", " "))
    assert read("/summarise this:\n\nall of it").command == Command("summarise", "this:\n\nall of it")


def test_the_first_reply_to_a_mail_that_the_bot_began_brings_that_mail():
    assert read(f"Why?\n\n{WROTE}\n> The disk is full", REPLY, is_first=True).quote.text == "The disk is full"


PIECES = [
    WROTE,
    OUTLOOK,
    "> ",
    "\n",
    "-- \n",
    "<![",
    "<blockquote>",
    "</p>",
    "<li>",
    "<a href=http://x>",
    "=?x?b?",
    "\0",
]


@given(
    st.lists(st.sampled_from(PIECES) | st.text(max_size=5)), st.sampled_from(["", REPLY]), st.sampled_from(["", HTML])
)
def test_the_first_line_is_never_lost(pieces, head, kind):
    assert read("first words<br>\n\n" + "".join(pieces), head + kind).text.startswith("first words")
