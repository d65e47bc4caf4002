"""PDFs, through Poppler: the text of each page, and pictures of the pages that are scans."""

import re
import textwrap
from functools import cached_property
from pathlib import Path

from source import Source, Unreadable, count, run

LONGEST_SIDE = 1568

# Scanning apps add a stamp or a page number as text. A page with so little text and so large a picture is a scan.
MOST_LETTERS_ON_A_SCAN = 200
FEWEST_PIXELS_OF_A_SCAN = 300_000


class Pdf(Source):
    def __init__(self, path: Path) -> None:
        self.path = path
        # The last match, because the title comes earlier and can say anything.
        counts = re.findall(rb"^Pages: +(\d+)$", run("pdfinfo", path), re.MULTILINE)
        if not counts:
            raise Unreadable("it has no pages")
        self.page_count = int(counts[-1])
        self.summary = f"a PDF of {count(self.page_count, 'page')}"

    def extract(self, *options: str) -> list[str]:
        """Returns the text of each page."""
        # The layout is kept, because only its place shows which column of a table a number is in.
        output = run("pdftotext", "-layout", "-enc", "UTF-8", *options, self.path, "-")
        pages = output.decode(errors="replace").split("\f")
        return [re.sub(r"\n{3,}", "\n\n", textwrap.dedent(page)).strip("\n") for page in pages[:-1]]

    @cached_property
    def page_texts(self) -> list[str]:
        return self.extract()

    @cached_property
    def scans(self) -> set[int]:
        letters = {page: len("".join(text.split())) for page, text in enumerate(self.page_texts, 1)}
        scans = {page for page in letters if letters[page] == 0}
        doubtful = {page for page in letters if 0 < letters[page] <= MOST_LETTERS_ON_A_SCAN}
        if doubtful:
            # After two lines of headings, the columns are page, number, type, width and height.
            for line in run("pdfimages", "-list", self.path).splitlines()[2:]:
                page, _, _, width, height = line.split()[:5]
                if int(page) in doubtful and int(width) * int(height) >= FEWEST_PIXELS_OF_A_SCAN:
                    scans.add(int(page))
        return scans

    def text(self) -> str:
        if not any(self.page_texts):
            return ""
        parts = []
        for page, text in enumerate(self.page_texts, 1):
            remark = ", which is a picture" if page in self.scans else ""
            parts.append(f"--- Page {page}{remark} ---\n{text}\n")
        return "".join(parts)

    def page_text(self, page: int) -> str:
        return self.extract("-f", str(page), "-l", str(page))[0]

    def pages_to_show(self) -> list[int]:
        return sorted(self.scans)

    def draw(self, page: int) -> bytes:
        only_this_page = ["-f", str(page), "-l", str(page), "-singlefile", "-cropbox"]
        as_jpeg = ["-scale-to", str(LONGEST_SIDE), "-jpeg", "-jpegopt", "quality=85"]
        return run("pdftoppm", *only_this_page, *as_jpeg, self.path)
