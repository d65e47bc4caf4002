"""Word documents as Markdown, with tracked changes accepted.

The XML is walked here because python-docx's own text leaves out insertions, form fields, text boxes and notes.
"""

import io
from collections.abc import Iterator
from pathlib import Path

import docx
from docx.oxml import parse_xml
from docx.oxml.ns import qn
from lxml.etree import QName
from lxml.etree import _Element as Element
from source import Source, count, table_row
from word_lists import ListLabels, setting

# Deleted text, formatting, and the second copy of a text box that is kept for old programs.
SKIPPED = {"del", "moveFrom", "pPr", "rPr", "sdtPr", "Fallback"}
CHARACTERS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
NOTE_REFERENCES = {"footnoteReference": "footnote", "endnoteReference": "endnote", "commentReference": "comment"}


class WordDocument(Source):
    """Its pages are the pictures in its body."""

    def __init__(self, path: Path) -> None:
        self.document = docx.Document(str(path))
        self.styles = {style.get(qn("w:styleId")): style for style in self.document.styles.element}
        self.labels = ListLabels(next(self.parts("numbering"), None))
        # The number of each picture, by the id of its relationship.
        self.pictures: dict[str, int] = {}
        self.body = self.blocks(self.document.element.body)
        self.page_count = len(self.pictures)
        self.summary = "a Word document"
        if self.pictures:
            self.summary += f" with {count(self.page_count, 'picture')}"

    def text(self) -> str:
        blocks = list(self.body)
        for kind in ("header", "footer"):
            texts = [" ".join(self.blocks(part)) for part in self.parts(kind)]
            blocks.extend(f"({kind}) {text}" for text in dict.fromkeys(texts) if text)
        for kind in NOTE_REFERENCES.values():
            for part in self.parts(f"{kind}s"):
                for note in part:
                    if text := " ".join(self.blocks(note)):
                        blocks.append(f"({kind} {note.get(qn('w:id'))}) {text}")
        return "".join(f"{block}\n" for block in blocks)

    def pages_to_show(self) -> list[int]:
        has_words = any(element.text for element in self.document.element.body.iter(qn("w:t")))
        return [] if has_words else list(self.pictures.values())

    def draw(self, page: int) -> bytes:
        from pictures import draw_whole
        from PIL import Image

        part = self.document.part.related_parts[list(self.pictures)[page - 1]]
        return draw_whole(Image.open(io.BytesIO(part.blob)))

    def parts(self, kind: str) -> Iterator[Element]:
        for relationship in self.document.part.rels.values():
            if relationship.reltype.endswith(f"/{kind}") and not relationship.is_external:
                yield parse_xml(relationship.target_part.blob)

    def blocks(self, parent: Element) -> list[str]:
        blocks = []
        for element in find_outermost(parent, "p", "tbl"):
            text = self.paragraph(element) if element.tag == qn("w:p") else self.table(element)
            if text.strip():
                blocks.append(text)
        return blocks

    def paragraph(self, paragraph: Element) -> str:
        text = self.inline(paragraph).strip()
        style = self.styles.get(setting(paragraph, "pPr/pStyle") or "")
        label = self.labels.next_label(paragraph, style)
        if not text:
            return ""
        style_name = (setting(style, "name") or "").lower()
        if style_name.startswith("heading ") and style_name[-1].isdigit():
            return f"{'#' * int(style_name[-1])} {label.lstrip()}{text}"
        return label + text

    def inline(self, parent: Element) -> str:
        pieces = []
        for element in parent.iterchildren("{*}*"):
            name = QName(element).localname
            if name == "t":
                pieces.append(element.text or "")
            elif name in CHARACTERS:
                pieces.append(CHARACTERS[name])
            elif name in NOTE_REFERENCES:
                pieces.append(f" ({NOTE_REFERENCES[name]} {element.get(qn('w:id'))})")
            elif name == "txbxContent":
                pieces.extend(f"\n{block}\n" for block in self.blocks(element))
            elif name in ("blip", "imagedata"):
                pieces.append(self.picture(element))
            elif name not in SKIPPED:
                pieces.append(self.inline(element))
        return "".join(pieces)

    def picture(self, element: Element) -> str:
        relationship = element.get(qn("r:embed")) or element.get(qn("r:id"))
        is_in_body = element.getroottree().getroot() is self.document.element
        if not is_in_body or relationship not in self.document.part.related_parts:
            return ""
        return f"(picture {self.pictures.setdefault(relationship, len(self.pictures) + 1)})"

    def table(self, table: Element) -> str:
        lines = []
        for row in find_outermost(table, "tr"):
            if row.find(f"{qn('w:trPr')}/{qn('w:del')}") is not None:
                continue
            # Merged cells are padded with empty ones, so that each value stays under its heading.
            cells = [""] * int(setting(row, "trPr/gridBefore") or 0)
            for cell in find_outermost(row, "tc"):
                cells.append("\n".join(self.blocks(cell)))
                cells.extend([""] * (int(setting(cell, "tcPr/gridSpan") or 1) - 1))
            lines.append(table_row(cells))
            if len(lines) == 1:
                lines.append(table_row(["---"] * len(cells)))
        return "\n".join([*lines, ""])


def find_outermost(parent: Element, *names: str) -> Iterator[Element]:
    """Looks through wrappers, such as those of form fields and tracked insertions."""
    for element in parent.iterchildren("{*}*"):
        name = QName(element).localname
        if name in names:
            yield element
        elif name not in SKIPPED:
            yield from find_outermost(element, *names)
