"""What the reader of each format provides, and the helpers that they share."""

import shutil
import subprocess
from pathlib import Path


class Unreadable(Exception):
    """The message finishes the sentence "The file could not be read: ...", for the user and the model."""


class Source:
    """An open file. A page is anything in it that can be looked at as one picture, and is numbered from 1."""

    # Finishes the sentence "The file is ...".
    summary: str
    page_count: int = 0

    def text(self) -> str:
        return ""

    def page_text(self, page: int) -> str:
        return ""

    def pages_to_show(self) -> list[int]:
        """The pages that the text does not stand for."""
        return []

    def draw(self, page: int) -> bytes:
        """Returns a PNG or a JPEG."""
        raise NotImplementedError


def run(program: str, *arguments: str | Path) -> bytes:
    """Returns the program's output."""
    if shutil.which(program) is None:
        raise ModuleNotFoundError(program)
    done = subprocess.run([program, *arguments], capture_output=True, check=False)
    if done.returncode == 0:
        return done.stdout
    if done.returncode == -9:
        raise MemoryError
    complaint = done.stderr.decode(errors="replace").strip()
    if "Incorrect password" in complaint:
        raise Unreadable("it is protected by a password. Save a copy without one")
    last_line = complaint.rpartition("\n")[2]
    raise Unreadable(f"it is damaged ({last_line})")


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def table_row(cells: list[str]) -> str:
    """A row of a Markdown table, on one line."""
    escaped = ["<br>".join(cell.strip().splitlines()).replace("|", "\\|") for cell in cells]
    return "| " + " | ".join(escaped) + " |"
