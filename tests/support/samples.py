"""Writes sample pictures and documents in the current folder. It runs in a machine, which has the libraries."""

import base64
import datetime
import zipfile
from pathlib import Path

import docx
import openpyxl
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from PIL import ExifTags, Image

# `sideways()` at 128 by 64, with the same rotation. The image has no HEIC encoder to make it with.
HEIC = """
AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAaFtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAADRpbG9jAAAAAERA
AAIAAQAAAAABxQABAAAAAAAAACgAAgAAAAAB7QABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZlAgAAAQAC
AABFeGlmAAAAAA5waXRtAAAAAAABAAAA4GlwcnAAAADAaXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAA
AAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkAAAAwAAAwAeoBAgQWW6kkprm4CGgwIAAAMAMgAAAwACEGIAAQAHRAHBcrAiQAAAABNjb2xybmNseAABAA0A
BoAAAAAUaXNwZQAAAAAAAACAAAAAQAAAABBwaXhpAAAAAAMICAgAAAAJaXJvdAMAAAAYaXBtYQAAAAAAAAABAAEFgQIDBIUAAAAaaXJlZgAAAAAAAAAO
Y2RzYwACAAEAAQAAAFRtZGF0AAAAJCgBrxmA93yFN//4oYf+a1r/r8FeK1rv/9x2tfrbNf+HE9GsmAAAAAZFeGlmAABNTQAqAAAACAABARIAAwAAAAEA
BgAAAAAAAA==
"""


def sideways(width: int, height: int) -> Image.Image:
    """Red on the left, which is the top once it has been turned upright."""
    image = Image.new("RGB", (width, height), "blue")
    image.paste("red", (0, 0, width // 2, height))
    return image


def write_pictures() -> None:
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    sideways(4000, 3000).save("photo.jpg", exif=exif)
    sideways(40, 30).save("small.jpg", exif=exif)
    Path("phone.heic").write_bytes(base64.b64decode(HEIC))
    tall = Image.new("RGB", (600, 9000), "blue")
    tall.paste("red", (0, 0, 600, 1000))
    tall.save("tall.png")
    Image.new("RGB", (1240, 1754), "red").save("scan.pdf", resolution=150)
    Path("cut.jpg").write_bytes(Path("photo.jpg").read_bytes()[:5000])


def write_pdf(name: str, pages: list[list[str]], trailer: str = "") -> None:
    kids = " ".join(f"{4 + 2 * index} 0 R" for index in range(len(pages)))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]/MediaBox[0 0 595 842]/Resources<</Font<</F 3 0 R>>>>>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    for lines in pages:
        content = "BT /F 12 Tf 14 TL 50 800 Td " + " ".join(f"({line}) '" for line in lines) + " ET"
        objects.append(f"<</Type/Page/Parent 2 0 R/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(content)}>>\nstream\n{content}\nendstream")
    body = "%PDF-1.4\n"
    table = f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    ending = f"trailer\n<</Size {len(objects) + 1}/Root 1 0 R{trailer}>>\nstartxref\n{len(body)}\n%%EOF\n"
    Path(name).write_text(body + table + ending)


def write_pdfs() -> None:
    write_pdf("invoice.pdf", [["The total is 417.50 euros."], ["Pay by 3 March."]])
    write_pdf("long.pdf", [[f"This is line {line} of page {page}." for line in range(1, 51)] for page in range(1, 21)])
    keys = f"/O<{'12' * 32}>/U<{'34' * 32}>"
    write_pdf("locked.pdf", [["Secret"]], f"/Encrypt<</Filter/Standard/V 1/R 2/P -4{keys}>>/ID[<00><00>]")
    Path("broken.pdf").write_text("%PDF-1.4\nThe download stopped here.")


def write_word() -> None:
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Draft"
    document.add_heading("Lease", 1)
    document.add_paragraph("Pay on time.", "List Number")
    clause = document.add_paragraph("The rent is ", "List Number")
    clause._p.append(parse_xml(f"<w:del {nsdecls('w')}><w:r><w:delText>800</w:delText></w:r></w:del>"))
    clause._p.append(parse_xml(f"<w:ins {nsdecls('w')}><w:r><w:t>900</w:t></w:r></w:ins>"))
    table = document.add_table(3, 3)
    for row, texts in enumerate([("Room", "Size", "Rent"), ("A|B", "", "500")]):
        for column, text in enumerate(texts):
            table.cell(row, column).text = text
    table.cell(2, 0).merge(table.cell(2, 1)).text = "In all"
    table.cell(2, 2).text = "900\na month"
    document.add_paragraph("Signed.")
    document.save("lease.docx")


def write_workbook() -> None:
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.title = "Sales"
    sheet.append(["Day", "Amount", "Share", "Code", "Time"])
    sheet.append([datetime.date(2024, 2, 1), 1234.5, 0.075, 501, datetime.timedelta(hours=26, minutes=5)])
    sheet.append([datetime.datetime(2024, 2, 2, 9, 30), "=B2*2", None, "=D2+1"])
    for cell, number_format in [("B2", "#,##0.00 [$€-407]"), ("C2", "0.0%"), ("D2", "00000")]:
        sheet[cell].number_format = number_format
    workbook.create_sheet("Notes").append([True, "café"])
    workbook.save("draft.xlsx")
    # openpyxl calculates nothing, so one formula is given its value as Excel stores it.
    with zipfile.ZipFile("draft.xlsx") as draft, zipfile.ZipFile("sales.xlsx", "w") as final:
        for name in draft.namelist():
            final.writestr(name, draft.read(name).replace(b"B2*2</f><v></v>", b"B2*2</f><v>2469</v>"))


write_pictures()
write_pdfs()
write_word()
write_workbook()
