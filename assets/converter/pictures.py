"""Pictures: turned upright, scaled down, and cut into tiles if they are too long to stay legible."""

import io
import math
import tempfile
from pathlib import Path

from PIL import ExifTags, Image, ImageOps
from source import Source, Unreadable, run

# Providers scale down what is larger, and Anthropic refuses over 2,000 pixels in a request with many pictures.
LONGEST_SIDE = 1568
# Every picture is sent again with each request, so one that is larger than this as a PNG becomes a JPEG.
LARGEST_PNG_BYTES = 600_000
MOST_PIXELS = 120_000_000

# A picture is cut up if it is longer than a 16:9 photo, and would otherwise shrink below this scale.
LONGEST_SHAPE = 1.8
SMALLEST_SCALE = 0.6
# Tiles overlap, so that each line of text is whole in one of them.
OVERLAP = 64

# MOST_PIXELS is checked instead, after a JPEG has been told to decode at a smaller size.
Image.MAX_IMAGE_PIXELS = None


class Picture(Source):
    """Its pages are its tiles."""

    def __init__(self, content: bytes) -> None:
        image = Image.open(io.BytesIO(content))
        self.content = content
        self.is_photo = image.format in ("JPEG", "MPO")
        self.is_fit_to_send = (
            image.format in ("PNG", "JPEG")
            and image.mode in ("1", "L", "P", "RGB", "RGBA")
            and max(image.size) <= LONGEST_SIDE
            and len(content) <= LARGEST_PNG_BYTES
            and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        )
        short, long = sorted(image.size)
        is_long = long > short * LONGEST_SHAPE and LONGEST_SIDE / long < SMALLEST_SCALE
        self.image = upright(image, LONGEST_SIDE / (short if is_long else long))

        self.is_tall = self.image.height > self.image.width
        self.length = max(self.image.size)
        self.page_count = max(1, math.ceil((self.length - OVERLAP) / (LONGEST_SIDE - OVERLAP)))
        self.summary = "a picture"
        if self.page_count > 1:
            direction = "top to bottom" if self.is_tall else "left to right"
            self.summary = f"a long picture, cut into {self.page_count} pages from {direction}"

    def pages_to_show(self) -> list[int]:
        return list(range(1, self.page_count + 1))

    def draw(self, page: int) -> bytes:
        if self.is_fit_to_send:
            return self.content
        step = math.ceil((self.length - OVERLAP) / self.page_count)
        start = (page - 1) * step
        end = min(start + step + OVERLAP, self.length)
        box = (0, start, self.image.width, end) if self.is_tall else (start, 0, end, self.image.height)
        return encode(self.image.crop(box), self.is_photo)


class PagedTiff(Source):
    """Scanners and fax programs save several pages in one TIFF."""

    def __init__(self, path: Path, page_count: int) -> None:
        self.path = path
        self.page_count = page_count
        self.summary = f"a scan of {page_count} pages"

    def pages_to_show(self) -> list[int]:
        return list(range(1, self.page_count + 1))

    def draw(self, page: int) -> bytes:
        image = Image.open(self.path)
        image.seek(page - 1)
        return draw_whole(image)


def open_picture(path: Path) -> Source:
    try:
        with Image.open(path) as image:
            if image.format == "TIFF" and image.n_frames > 1:
                return PagedTiff(path, image.n_frames)
    except Image.UnidentifiedImageError:
        raise Unreadable("it is damaged") from None
    return Picture(path.read_bytes())


def open_heif(path: Path) -> Source:
    """HEIC and AVIF. The decoder turns the picture upright, and resets the orientation in its EXIF data."""
    with tempfile.TemporaryDirectory() as folder:
        run("heif-dec", "--quality", "92", path, Path(folder, "picture.jpg"))
        # It numbers its output when the file has several pictures.
        return Picture(min(Path(folder).glob("picture*.jpg")).read_bytes())


def draw_whole(image: Image.Image) -> bytes:
    return encode(upright(image, LONGEST_SIDE / max(image.size)), is_photo=image.format == "JPEG")


def upright(image: Image.Image, scale: float) -> Image.Image:
    """Returns it as a viewer would show it on white, scaled down but never up."""
    size = [max(1, round(side * min(scale, 1))) for side in image.size]
    image.draft(None, tuple(size))
    if image.width * image.height > MOST_PIXELS:
        raise Unreadable(f"it has over {MOST_PIXELS // 1_000_000} million pixels. Save a smaller copy")

    ImageOps.exif_transpose(image, in_place=True)
    if (image.width > image.height) != (size[0] > size[1]):
        size.reverse()
    if image.mode.startswith("I"):
        # Converting 16-bit grey directly would turn all but the darkest pixels white.
        image = image.convert("I").point(lambda value: value / 256).convert("L")
    if image.has_transparency_data:
        image = image.convert("RGBA").resize(size, Image.Resampling.LANCZOS)
        return Image.alpha_composite(Image.new("RGBA", size, "white"), image).convert("RGB")
    if image.mode not in ("L", "RGB"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    return image.resize(size, Image.Resampling.LANCZOS)


def encode(image: Image.Image, is_photo: bool) -> bytes:
    if not is_photo:
        png = io.BytesIO()
        image.save(png, "PNG", icc_profile=None)
        if png.tell() <= LARGEST_PNG_BYTES:
            return png.getvalue()
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=85)
    return jpeg.getvalue()
