import pytest

from channels.email.senders import Ignored, NotProven, sender_of

BOT, ADA = "baton@example.org", "ada@a.example"
PASS = "mx.example.org; dmarc=pass header.from=a.example"
MICROSOFT = (
    "spf=pass (sender IP is 192.0.2.1)\r\n smtp.mailfrom=a.example; dkim=pass (signature was verified)\r\n"
    " header.d=a.example;dmarc=bestguesspass action=none header.from=a.example;compauth=pass reason=109"
)


def sender(*results, author=f"Ada <{ADA}>", to=BOT, more="", server="mx.example.org"):
    lines = [*(f"Authentication-Results: {each}" for each in results), f"From: {author}", f"To: {to}", more]
    return sender_of("\r\n".join(lines).encode(), BOT, server)


@pytest.mark.parametrize(
    "results",
    [
        PASS,
        "mx.example.org; dmarc=pass",
        'MX.example.org 1; dkim=fail header.d=a.example; DKIM = pass (2048-bit; ok) header.d=A.example header.b="a/="',
        "mx.example.org (Postfix);\r\n\tdkim=pass header.i=@a.example header.b=ab+c= header.s=x; dmarc=none;",
    ],
)
def test_a_pass_for_the_senders_domain_proves_them(results):
    assert sender(results).id == sender("filter.example.org; none", results).id == ADA


@pytest.mark.parametrize(
    "results",
    [
        [],
        [PASS.replace("mx.example.org", "mx.example.org.b.example")],
        ["mx.example.org; dmarc=fail header.from=a.example", PASS],
        ["mx.example.org; spf=pass smtp.mailfrom=a.example"],
        ["mx.example.org; dmarc=pass header.from=b.example"],
        ["mx.example.org; dkim=pass header.d=b.example header.i=@a.example"],
        ["mx.example.org; dkim=pass header.d=sub.a.example; dkim=fail header.d=a.example"],
        ["mx.example.org; dkim=pass header.i=a.example@b.example"],
        ["mx.example.org; spf=pass (x; dkim=pass header.d=a.example (y); z) smtp.mailfrom=b.example"],
        ['mx.example.org; spf=pass smtp.mailfrom="x; dkim=pass header.d=a.example "@b.example'],
        ['mx.example.org; spf=pass (of "x); dkim=pass header.d=a.example ("@b.example)'],
        ["mx.example.org; spf=pass =?utf-8?q?=3B_dkim=3Dpass_header.d=3Da.example?="],
        [MICROSOFT],
    ],
)
def test_nothing_else_does(results):
    with pytest.raises(NotProven):
        sender(*results)


def test_a_server_without_an_id_and_no_server_at_all():
    assert sender(MICROSOFT, server="none").id == ADA
    with pytest.raises(NotProven, match="neither"):
        sender("spf=fail; dkim=none", PASS, server="none")
    with pytest.raises(NotProven, match="authservId is not set"):
        sender(MICROSOFT, server="")


@pytest.mark.parametrize(
    ("author", "name"),
    [
        ("ADA@A.example", ADA),
        (f"{ADA} (Ada L)", "Ada L"),
        (f'"Lovelace, Ada \\"A\\"" <{ADA}>', 'Lovelace, Ada "A"'),
        (f"=?iso-8859-1?q?Ad=E9?=<{ADA}>", "Adé"),
        (f"Ада <{ADA}>", "Ада"),
        (f"{ADA} <{ADA}>", ADA),
        (f'"<boss@a.example>" <{ADA}>', "<boss@a.example>"),
    ],
)
def test_the_address_counts_and_not_the_name(author, name):
    found = sender(PASS, author=author)
    assert (found.id, found.name) == (ADA, name)


@pytest.mark.parametrize(
    "author",
    ["", f"eve@a.example, {ADA}", f"eve@a.example <{ADA}>", f"<eve@a.example> <{ADA}>", f"{ADA}\r\nFrom: {ADA}"],
)
def test_one_address_is_needed(author):
    with pytest.raises(Ignored, match="one plain address"):
        sender(PASS, author=author)


@pytest.mark.parametrize(
    "header",
    [
        "Auto-Submitted: auto-replied",
        "List-Id: <all.a.example>",
        "Precedence: Bulk",
        "Return-Path: <>",
        "Content-Type: multipart/report; report-type=delivery-status",
        "X-Autoreply: yes",
    ],
)
def test_machines_are_ignored(header):
    with pytest.raises(Ignored, match="automatic"):
        sender(PASS, more=header)


def test_daemons_and_the_bot_are_ignored_and_a_person_is_not():
    for author, reason in (("MAILER-DAEMON@a.example", "automatic"), (BOT.upper(), "own address")):
        with pytest.raises(Ignored, match=reason):
            sender(PASS, author=author)
    assert sender(PASS, more="Auto-Submitted: no").id == ADA


@pytest.mark.parametrize(
    "more",
    [
        "From : eve@a.example",
        "From\t: eve@a.example",
        "no colon\r\nFrom: eve@a.example",
        "X-Note: a\r\r\nFrom: eve@a.example",
        "To: eve@b.example",
        "Subject: /approve 1\r\nSubject: Lunch",
        pytest.param("X-Note: " + "a" * 256_000, id="cut off"),
    ],
)
def test_a_header_that_the_server_may_have_read_differently_proves_nobody(more):
    with pytest.raises(NotProven, match="another mail"):
        sender("mx.example.org; dkim=pass header.d=a.example", more=more)


def test_a_signed_mail_to_somebody_else_cannot_be_sent_on_to_the_bot():
    eve = "eve@b.example"
    for to in (f"not-{BOT}", f'"{BOT}" <{eve}>', f'"x, <{BOT}>, y" <{eve}>', f"{BOT} <{eve}>", f"{eve} ({BOT})"):
        with pytest.raises(NotProven, match="To or Cc"):
            sender(PASS, to=to)
    for to in (f"{BOT} (Baton)", f'"Bot, The" <{BOT}>', f"team: {eve},\r\n {BOT};", f"=?utf-8?q?B=C3=A9?=<{BOT}>"):
        assert sender(PASS, to=to).id == ADA
    assert sender(PASS, to="bob@b.example", more="Cc: x@y.example, 'B' <Baton+work@example.org>").id == ADA
