"""Pictures, made fit for a model. Pillow is imported only when there is one."""

import io
import zlib
from typing import IO, TYPE_CHECKING

from mcp_workflows.agents.tools.tool import Image
from mcp_workflows.domain.errors import Refusal

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

# One size suits every provider, so that a conversation can move between them. Anthropic scales down
# anything with a longer side, and a request to Gemini holds 20 MB in all.
LONGEST_SIDE = 1568
MAX_BYTES = 750_000
# In one answer.
MAX_IMAGES = 8

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "ICO", "AVIF", "JPEG2000")
_MAX_PIXELS = 80_000_000
_PNG = b"\x89PNG\r\n\x1a\n"


def open_image(file: IO[bytes]) -> tuple[Image, str]:
    """The image, and words for what it is. Raises `Refusal` with words that can follow its name."""
    from PIL import Image as Pillow

    try:
        with Pillow.open(_without_bad_notes(file), formats=_FORMATS) as picture:
            return _fitted(picture)
    except Pillow.DecompressionBombError:
        raise _too_large() from None
    except (OSError, ValueError, SyntaxError):
        raise Refusal(f"is damaged, or in none of the formats {', '.join(_FORMATS)}") from None


def _without_bad_notes(file: IO[bytes]) -> IO[bytes]:
    """Browsers skip an optional part of a PNG if its checksum is wrong. Pillow would refuse the file."""
    file.seek(0)
    if file.read(len(_PNG)) != _PNG:
        return file
    chunks = [_PNG]
    while (head := file.read(8))[4:].isalpha():
        body, checksum = file.read(int.from_bytes(head[:4])), file.read(4)
        if head[4:5].isupper() or zlib.crc32(head[4:] + body) == int.from_bytes(checksum):
            chunks += (head, body, checksum)
    return io.BytesIO(b"".join(chunks))


def _fitted(picture: "Picture") -> tuple[Image, str]:
    from PIL import Image as Pillow
    from PIL import ImageOps

    if picture.width * picture.height > _MAX_PIXELS:
        raise _too_large()
    is_photo, frames = picture.format in ("JPEG", "MPO"), getattr(picture, "n_frames", 1)
    picture = ImageOps.exif_transpose(picture)
    size = picture.size
    if picture.mode.startswith("I;16"):
        picture = picture.convert("I").point(lambda level: level / 256)
    picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Pillow.Resampling.LANCZOS)
    if picture.mode == "RGBA":
        # Providers differ in what they put behind it. On grey, both black and white lines show.
        picture = Pillow.alpha_composite(Pillow.new("RGBA", picture.size, "#ccc"), picture).convert("RGB")
    image = _encoded(picture, "JPEG" if is_photo else "PNG")
    if len(image.data) > MAX_BYTES:
        image = _encoded(picture, "JPEG")
    while len(image.data) > MAX_BYTES:
        picture.thumbnail((max(picture.size) * 3 // 4,) * 2, Pillow.Resampling.LANCZOS)
        image = _encoded(picture, "JPEG")
    words = f"an image of {size[0]}x{size[1]} pixels"
    words += f", scaled to {picture.width}x{picture.height}" * (picture.size != size)
    return image, words + f", the first of {frames} frames" * (frames > 1 and not is_photo)


def _encoded(picture: "Picture", kind: str) -> Image:
    picture.save(data := io.BytesIO(), kind, quality=85)
    return Image(f"image/{kind.lower()}", data.getvalue())


def _too_large() -> Refusal:
    return Refusal(f"has over {_MAX_PIXELS:,} pixels")


class Gallery:
    """Collects the images of one answer. Each gets a line for the text, whether or not it can be shown."""

    def __init__(self) -> None:
        self.images: list[Image] = []

    def add(self, data: bytes) -> str:
        if len(self.images) == MAX_IMAGES:
            return f"[An image was left out: one answer holds {MAX_IMAGES}.]"
        try:
            image, words = open_image(io.BytesIO(data))
        except Refusal as refusal:
            return f"[An image was left out: it {refusal}.]"
        self.images.append(image)
        return f"[Image {len(self.images)}: {words}.]"
