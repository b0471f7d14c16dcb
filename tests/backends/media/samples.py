"""Small files to send."""

import io
import zipfile

from PIL import Image


def pdf(*pages, drawing=b""):
    """Each page shows its text. `drawing` is added to the last page's instructions."""
    kids = b" ".join(b"%d 0 R" % (4 + 2 * index) for index in range(len(pages)))
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Kids [%s] /Count %d >>" % (kids, len(pages)),
        b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    for index, text in enumerate(pages):
        stream = b"BT /F1 12 Tf 72 720 Td (%s) Tj ET " % text.encode() + drawing * (index == len(pages) - 1)
        objects += [
            b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Resources << /Font << /F1 3 0 R >> >> "
            b"/Contents %d 0 R >>" % (5 + 2 * index),
            b"<< /Length %d >>\nstream\n%s\nendstream" % (len(stream), stream),
        ]
    body, table = b"%PDF-1.4\n", b"0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(body)
        body += b"%d 0 obj\n%s\nendobj\n" % (number, content)
    size = len(objects) + 1
    trailer = b"trailer\n<< /Size %d /Root 1 0 R >>\nstartxref\n%d\n%%%%EOF\n" % (size, len(body))
    return body + b"xref\n0 %d\n" % size + table + trailer


def picture(size=(40, 30), format="PNG", mode="RGB", color="red", **options):
    saved = io.BytesIO()
    Image.new(mode, size, color).save(saved, format, **options)
    return saved.getvalue()


def scan(pages=1):
    return picture((620, 877), "PDF", save_all=True, append_images=[Image.new("RGB", (620, 877), "blue")] * (pages - 1))


_SCHEMAS = "http://schemas.openxmlformats.org"
_RELATED = f"{_SCHEMAS}/officeDocument/2006/relationships"


def _relations(*targets):
    links = (
        f'<Relationship Id="r{at}" Type="{_RELATED}/{kind}" Target="{to}"/>' for at, (kind, to) in enumerate(targets)
    )
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{"".join(links)}</Relationships>'


def _package(main, parts):
    default = '<Default Extension="xml" ContentType="application/xml"/>'
    types = f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">{default}</Types>'
    saved, parts = (
        io.BytesIO(),
        {"[Content_Types].xml": types, "_rels/.rels": _relations(("officeDocument", main))} | parts,
    )
    with zipfile.ZipFile(saved, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return saved.getvalue()


def docx(*paragraphs, table=(), more=None):
    def paragraph(text):
        return f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>"

    def cell(text):
        """A cell spans one more column for each "+" at its end."""
        span = f'<w:tcPr><w:gridSpan w:val="{text.count("+") + 1}"/></w:tcPr>' if text.endswith("+") else ""
        return f"<w:tc>{span}{paragraph(text.rstrip('+'))}</w:tc>"

    def row(texts):
        """It skips a column for each None at its start."""
        late = f'<w:trPr><w:gridBefore w:val="{texts.count(None)}"/></w:trPr>' if None in texts else ""
        return f"<w:tr>{late}{''.join(map(cell, filter(None, texts)))}</w:tr>"

    rows = "".join(map(row, table))
    body = "".join(map(paragraph, paragraphs)) + (rows and f"<w:tbl>{rows}</w:tbl>")
    xml = f'<w:document xmlns:w="{_SCHEMAS}/wordprocessingml/2006/main"><w:body>{body}</w:body></w:document>'
    return _package("word/document.xml", {"word/document.xml": xml} | (more or {}))


def xlsx(number_format="General", **sheets):
    """Each sheet is one row of texts, or of cells' XML. The format is a code, or the id of a built-in one."""

    def cell(column, text):
        content = f' s="1">{text}' if text.startswith("<") else f' t="inlineStr"><is><t>{text}</t></is>'
        return f'<c r="{column}1"{content}</c>'

    space, parts = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main" xmlns:r="{_RELATED}"', {}
    for at, row in enumerate(sheets.values()):
        cells = "".join(map(cell, "ABCD", row))
        parts[f"xl/worksheets/s{at}.xml"] = (
            f'<worksheet {space}><sheetData><row r="1">{cells}</row></sheetData></worksheet>'
        )
    listed = "".join(f'<sheet name="{name}" sheetId="{at + 1}" r:id="r{at}"/>' for at, name in enumerate(sheets))
    parts["xl/_rels/workbook.xml.rels"] = _relations(*(("worksheet", name.removeprefix("xl/")) for name in parts))
    styles = f'<xf numFmtId="0"/><xf numFmtId="{number_format if isinstance(number_format, int) else 164}"/>'
    own = f'<numFmts><numFmt numFmtId="164" formatCode="{number_format}"/></numFmts>'
    parts["xl/styles.xml"] = f"<styleSheet {space}>{own}<cellXfs>{styles}</cellXfs></styleSheet>"
    return _package(
        "xl/workbook.xml", parts | {"xl/workbook.xml": f"<workbook {space}><sheets>{listed}</sheets></workbook>"}
    )


def pptx(text, notes):
    space = (
        f'xmlns:p="{_SCHEMAS}/presentationml/2006/main" xmlns:a="{_SCHEMAS}/drawingml/2006/main" xmlns:r="{_RELATED}"'
    )

    def slide(tag, words):
        shape = '<p:nvSpPr><p:cNvPr id="2" name=""/><p:cNvSpPr/><p:nvPr><p:ph type="body"/></p:nvPr></p:nvSpPr>'
        shape += f"<p:txBody><a:p><a:r><a:t>{words}</a:t></a:r></a:p></p:txBody>"
        return f"<p:{tag} {space}><p:cSld><p:spTree><p:sp>{shape}</p:sp></p:spTree></p:cSld></p:{tag}>"

    listed = '<p:sldIdLst><p:sldId id="256" r:id="r0"/></p:sldIdLst>'
    parts = {
        "ppt/presentation.xml": f"<p:presentation {space}>{listed}</p:presentation>",
        "ppt/_rels/presentation.xml.rels": _relations(("slide", "slides/slide1.xml")),
        "ppt/slides/slide1.xml": slide("sld", text),
        "ppt/slides/_rels/slide1.xml.rels": _relations(("notesSlide", "../notesSlides/notesSlide1.xml")),
        "ppt/notesSlides/notesSlide1.xml": slide("notes", notes),
    }
    return _package("ppt/presentation.xml", parts)
