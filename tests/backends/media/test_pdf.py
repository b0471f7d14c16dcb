import io

import pypdf
import pytest

from gateway.backends.media.pdf import MAX_PAGES, pdf_text
from tests.backends.media.samples import pdf, picture


def locked(password):
    writer, saved = pypdf.PdfWriter(clone_from=io.BytesIO(pdf("Inside"))), io.BytesIO()
    writer.encrypt(password, "owner")
    writer.write(saved)
    return saved.getvalue()


def test_pages_are_numbered_and_empty_ones_left_out():
    assert pdf_text(pdf("One", "", "Three")) == "[Page 1]\nOne\n\n[Page 3]\nThree"


def test_a_file_that_only_forbids_printing_is_read():
    assert pdf_text(locked("")) == "Inside"


@pytest.mark.parametrize(
    ("content", "reason"),
    [(pdf("One")[:90], "damaged"), (b"", "damaged"), (locked("secret"), "password"), (picture(format="PDF"), "scan")],
    ids=["cut", "empty", "locked", "scan"],
)
def test_what_cannot_be_read_says_why(content, reason):
    with pytest.raises(ValueError, match=reason):
        pdf_text(content)


def test_a_long_file_says_where_it_was_cut():
    text = pdf_text(pdf(*["Words"] * (MAX_PAGES + 1)))
    assert text.endswith(
        f"[Page {MAX_PAGES}]\nWords\n\n[Only the first {MAX_PAGES} of {MAX_PAGES + 1} pages were read.]"
    )


def test_reading_is_given_up_at_the_time_limit():
    with pytest.raises(ValueError, match=r"more than 0\.3 s"):
        pdf_text(pdf("Slow", drawing=b"q Q " * 2_000_000), seconds=0.3)
