"""Turns a picture or a document into text and small pictures that a model can take. It runs in an agent's machine.

It prints one JSON object, which src/tool/workspace/converter.rs reads. The files that it names are in the output
folder.
"""

import argparse
import hashlib
import json
import shutil
import time
import zipfile
from pathlib import Path
from typing import Any

from source import Source, Unreadable

# Results are kept so that reading on in a long document does not convert it again.
KEEP_SECONDS = 24 * 60 * 60

HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"mif1", b"msf1", b"avif")
PICTURE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"II*\0", b"MM\0*")
# Office uses this container for its old formats, and for any file that has a password.
OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
READABLE_ENDINGS = (".pdf", ".docx", ".xlsx", ".png", ".jpg", ".jpeg", ".heic", ".heif", ".webp", ".gif")
OTHER_OFFICE_ENDINGS = (".doc", ".xls", ".xlsb", ".ppt", ".pptx", ".odt", ".ods", ".odp", ".pages", ".numbers")


def open_source(path: Path) -> Source | None:
    """Chooses a reader by the file's content. Each is imported only when it is needed, because that takes time."""
    with path.open("rb") as file:
        start = file.read(1024)
    ending = path.suffix.lower()

    if start[4:8] == b"ftyp" and start[8:12] in HEIF_BRANDS:
        from pictures import open_heif

        return open_heif(path)
    is_bitmap = start.startswith(b"BM") and ending == ".bmp"
    if start.startswith(PICTURE_SIGNATURES) or start[8:12] == b"WEBP" or is_bitmap:
        from pictures import open_picture

        return open_picture(path)
    if start.startswith(b"%PDF-") or (ending == ".pdf" and b"%PDF-" in start):
        from pdf import Pdf

        return Pdf(path)
    if start.startswith(b"PK") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
        if any(name.startswith("word/document") for name in names):
            from word import WordDocument

            return WordDocument(path)
        if "xl/workbook.xml" in names:
            from workbook import Workbook

            return Workbook(path)

    if start.startswith(OLE_SIGNATURE) and "EncryptedPackage".encode("utf-16-le") in path.read_bytes():
        raise Unreadable("it is protected by a password. Save a copy without one")
    if ending in OTHER_OFFICE_ENDINGS or (start.startswith(OLE_SIGNATURE) and ending in READABLE_ENDINGS):
        raise Unreadable("Ingle does not read this format. Save it as PDF, docx or xlsx")
    if ending in READABLE_ENDINGS:
        raise Unreadable(f"it is damaged, or is not a {ending} file")
    return None


def write_whole(path: Path, content: bytes) -> str:
    """Another run may be converting the same file, so nothing is ever seen half written."""
    draft = path.with_name(f"{path.name}.{time.time_ns()}")
    draft.write_bytes(content)
    draft.replace(path)
    return str(path)


def save_picture(folder: Path, page: int, content: bytes) -> dict[str, Any]:
    from PIL import Image

    ending = "png" if content.startswith(b"\x89PNG") else "jpg"
    file = write_whole(folder / f"page-{page}.{ending}", content)
    with Image.open(file) as picture:
        return {"page": page, "file": file, "width": picture.width, "height": picture.height}


def convert(path: Path, folder: Path, page: int | None, most_pictures: int) -> dict[str, Any]:
    source = open_source(path)
    if source is None:
        return {"outcome": "unknown_format"}

    if page is None:
        text = source.text()
        wanted = source.pages_to_show()
    elif 1 <= page <= source.page_count:
        text = source.page_text(page)
        wanted = [page]
    elif source.page_count == 0:
        raise Unreadable("it has no pages to look at. Leave out `page`")
    else:
        raise Unreadable(f"`page` must be from 1 to {source.page_count}")

    text_file = None
    if text:
        name = "text.txt" if page is None else f"page-{page}.txt"
        text_file = write_whole(folder / name, text.encode(errors="replace"))
    pictures = []
    for number in wanted[:most_pictures]:
        pictures.append(save_picture(folder, number, source.draw(number)))
    return {
        "outcome": "converted",
        "summary": source.summary,
        "text_file": text_file,
        "page_count": source.page_count,
        "pictures": pictures,
        "next_page": wanted[most_pictures] if len(wanted) > most_pictures else None,
    }


def convert_once(path: Path, output: Path, page: int | None, most_pictures: int) -> dict[str, Any]:
    for old in output.glob("*"):
        if old.stat().st_mtime < time.time() - KEEP_SECONDS:
            shutil.rmtree(old, ignore_errors=True)

    with path.open("rb") as file:
        folder = output / hashlib.file_digest(file, "sha256").hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    saved = folder / f"result-{page}-{most_pictures}.json"
    if saved.exists():
        return json.loads(saved.read_bytes())
    result = convert(path, folder, page, most_pictures)
    if result["outcome"] == "converted":
        write_whole(saved, json.dumps(result).encode())
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--page", type=int, help="convert only this page")
    parser.add_argument("--most-pictures", type=int, default=1)
    parser.add_argument("path", type=Path)
    arguments = parser.parse_args()
    try:
        result = convert_once(arguments.path.absolute(), arguments.output, arguments.page, arguments.most_pictures)
    except ModuleNotFoundError:
        result = {"outcome": "not_installed"}
    except Unreadable as error:
        result = {"outcome": "unreadable", "reason": str(error)}
    except MemoryError:
        result = {"outcome": "unreadable", "reason": "the machine has too little memory for it"}
    except Exception as error:
        # The libraries raise errors of many kinds for a broken file. Only the system's own errors have a number.
        is_from_system = isinstance(error, OSError) and error.errno is not None
        result = {"outcome": "unreadable", "reason": str(error) if is_from_system else f"it is damaged ({error})"}
    print(json.dumps(result))


main()
