import io

import pypdf
import pytest

from gateway.backends.media import documents
from gateway.backends.media.documents import read_document
from gateway.engine.runner.attachments import AttachmentReader
from tests.backends.media.samples import docx, pdf, pptx, scan, xlsx

AS_TYPED = r"a_b *c* _d_ [e] C:\_x\*.txt \\host\f #1 `g` ~h"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (
            docx("Lease", table=[["Room", "Size"], ["Küche", "12 m²"]]),
            ["Lease", "| Room | Size |", "| Küche | 12 m² |"],
        ),
        (xlsx(Costs=["Bread", "2.50"], Guests=["Zoë"]), ["Costs", "| Bread | 2.50 |", "Guests", "Zoë"]),
        (pptx("First point", "Say hello"), ["First point", "Notes", "Say hello"]),
        (docx(AS_TYPED, table=[[AS_TYPED]]), [AS_TYPED, AS_TYPED]),
        (xlsx(One=[AS_TYPED, "x"]), [AS_TYPED]),
        (pptx(AS_TYPED, AS_TYPED), [AS_TYPED, AS_TYPED]),
    ],
    ids=["word", "excel", "powerpoint", "word's signs", "excel's signs", "powerpoint's signs"],
)
def test_all_of_the_text_is_read_in_order_whatever_the_name(content, words):
    text = read_document("file", content).text
    for each in words:
        assert each in text
        text = text.partition(each)[2]


def test_a_merged_cell_leaves_the_others_under_their_headings():
    text = read_document("a.docx", docx(table=[["Item", "Count", "Price"], ["Total+", "12"]])).text
    assert "| Total |  | 12 |" in text


def test_a_row_that_starts_late_is_under_its_headings():
    text = read_document("a.docx", docx(table=[["Item", "Price"], [None, "12"]])).text
    assert "|  | 12 |" in text


def test_a_scan_with_a_long_stamp_is_a_scan():
    writer, stamped = pypdf.PdfWriter(clone_from=io.BytesIO(scan())), io.BytesIO()
    stamp = pdf("Case 1:20-cv-01234-ABC Document 12 Filed 01/02/20 Page 1 of 10 PageID 345")
    writer.pages[0].merge_page(pypdf.PdfReader(io.BytesIO(stamp)).pages[0])
    writer.write(stamped)
    assert read_document("a.pdf", stamped.getvalue()).scanned == (1,)


@pytest.mark.parametrize(
    ("number_format", "cell", "shown"),
    [
        (20, "<v>0.3784722222222222</v>", "09:05"),
        (r"[$-F400]h:mm:ss\ AM/PM", "<f>A2</f><v>0.75</v>", "18:00:00"),
        ("[h]:mm;@", "<v>1.5</v>", "36:00"),
        ("00000", "<v>1067</v>", "01067"),
        ("General", "<f>IF(B2&lt;3,1,2)</f><v></v>", "=IF(B2<3,1,2)"),
        ("$#,##0.00_);[Red]($#,##0.00)", "<v>-1234.5</v>", "$-1,234.50"),
        ("0.0;[Red]0.0", "<v>-3.2</v>", "-3.2"),
        ("General&quot; kg&quot;", "<v>72.5</v>", "72.5"),
        ("#.##", "<v>0.25</v>", "0.25"),
        ("# ?/?", "<v>1.5</v>", "1.5"),
        ("General", "<f>1+2</f><v>3</v>", "3"),
    ],
)
def test_a_cell_reads_as_it_is_displayed(number_format, cell, shown):
    assert f"| x | {shown} |" in read_document("a.xlsx", xlsx(number_format, One=["x", cell])).text


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (docx("Lease")[:-40], "damaged"),
        (docx("Lease", more={"word/filler.xml": " " * 2_000_000}), "unpacks to more than 1 MB"),
        (docx(), "holds no text"),
        (b"\xd0\xcf\x11\xe0" + "EncryptedPackage\0".encode("utf-16-le"), "password"),
        (b"\xd0\xcf\x11\xe0" + "WordDocument\0".encode("utf-16-le"), "damaged"),
    ],
    ids=["cut", "bomb", "empty", "locked", "old and damaged"],
)
def test_what_cannot_be_read_is_refused_with_its_cause(content, reason, monkeypatch):
    monkeypatch.setattr(documents, "MAX_UNPACKED_BYTES", 1_000_000)
    with pytest.raises(ValueError, match=reason):
        read_document("a.docx", content)


@pytest.mark.long
async def test_scanned_pages_are_images_for_a_model_that_can_see(context_with, sent):
    writer, mixed = pypdf.PdfWriter(clone_from=io.BytesIO(pdf("Cover letter"))), io.BytesIO()
    writer.append(io.BytesIO(scan(12)))
    writer.write(mixed)

    async def unpack(content, **settings):
        context = context_with(**settings)
        return await AttachmentReader(context.meter, context.workspace, context.channel).unpack(
            await sent(("a.pdf", content))
        )

    found = await unpack(mixed.getvalue())
    assert len(found.images) == 10 and not found.notices
    assert all(words in found.text for words in ("Cover letter", "page 2 is image 1", "page=12"))
    blind = await unpack(scan(), model={"model": "openai/o3-mini", "price": None})
    assert not blind.images and "probably a scan, and the model main can't see" in blind.notices[0]
