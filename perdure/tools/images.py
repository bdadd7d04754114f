"""Images from tools and people, made fit for any model server on their way in."""

import base64
import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, cast

from perdure.errors import ToolError
from perdure.extras import require
from perdure.protocol.limits import MAX_IMAGE_PIXELS
from perdure.protocol.transcript import Attachment
from perdure.store.objects import Transcripts

if TYPE_CHECKING:
    from PIL import Image as Pillow

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")
_SIGNATURE = re.compile(rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0{4}", re.DOTALL)
_SENT_SIDE_PIXELS = 1568
_SENT_PIXELS = 1_150_000
_SENT_BYTES = 750_000


class Image:
    """Return this from a tool to show the model a picture: the bytes of a PNG, JPEG, GIF, WebP, BMP or TIFF file.

    It may also stand inside a list or a dict.
    """

    def __init__(self, data: bytes) -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"Image takes the bytes of an image file, not {type(data).__name__}")
        self.data = bytes(data)


@dataclass
class Scaled:
    data: bytes
    media_type: Literal["image/png", "image/jpeg"]
    width: int
    height: int

    def store(self, transcripts: Transcripts, name: str = "") -> Attachment:
        ref = transcripts.put_text(base64.b64encode(self.data).decode())
        return Attachment(name=name, ref=ref, media_type=self.media_type, width=self.width, height=self.height)


def is_image(data: bytes) -> bool:
    return bool(_SIGNATURE.match(data))


def pages_of(data: bytes, most: int) -> tuple[list[Scaled], str]:
    """Also says what is left out. Only a TIFF has several pages. Raises `ToolError`."""
    with _opened(data) as image:
        kind, frames = image.format, getattr(image, "n_frames", 1)
    if kind != "TIFF":  # The second frame of a photo is its own preview.
        return [scale(data)], f"Only the first of its {frames} frames is shown." * (frames > 1 and kind != "MPO")
    pages = [scale(data, page) for page in range(min(frames, most))]
    return pages, f"Only the first {most} of its {frames} pages are shown." * (frames > most)


def scale(data: bytes, page: int = 0) -> Scaled:
    """Upright, small enough, and PNG or JPEG, which every server takes. Raises `ToolError`."""
    with _opened(data) as image:
        image.seek(page)
        return _scale(image, data)


@contextmanager
def _opened(data: bytes) -> Iterator["Pillow.Image"]:
    require("images", "Showing a model an image")
    from PIL import Image as Pillow

    try:
        with Pillow.open(io.BytesIO(data), formats=_FORMATS) as image:
            yield image
    except Pillow.DecompressionBombError:
        raise ToolError(f"The image has over {MAX_IMAGE_PIXELS:,} pixels. Scale it down first.") from None
    except Exception:  # Pillow's decoders raise many kinds.
        raise ToolError("The image is damaged, or is not PNG, JPEG, GIF, WebP, BMP or TIFF.") from None


def _scale(image: "Pillow.Image", data: bytes) -> Scaled:
    from PIL import Image as Pillow
    from PIL import ImageOps

    if (pixels := image.width * image.height) > MAX_IMAGE_PIXELS:
        raise Pillow.DecompressionBombError
    factor = min(1, _SENT_SIDE_PIXELS / max(image.size), math.sqrt(_SENT_PIXELS / pixels))
    size = max(1, int(image.width * factor)), max(1, int(image.height * factor))
    is_fit = factor == 1 and len(data) <= _SENT_BYTES and not image.getexif()
    if image.format in ("PNG", "JPEG") and image.mode in ("RGB", "L") and is_fit:
        image.load()
        return Scaled(data, "image/png" if image.format == "PNG" else "image/jpeg", *size)
    image.draft(None, size)
    clear = _in_eight_bits(ImageOps.exif_transpose(image)).convert("RGBA")
    clear.thumbnail((max(size), max(size)))
    flat = Pillow.alpha_composite(Pillow.new("RGBA", clear.size, "white"), clear).convert("RGB")
    for kind in ("jpeg",) if image.format in ("JPEG", "MPO") else ("png", "jpeg"):
        flat.save(written := io.BytesIO(), kind, quality=85)
        if written.tell() <= _SENT_BYTES:
            break
    return Scaled(written.getvalue(), "image/png" if kind == "png" else "image/jpeg", *flat.size)


def _in_eight_bits(image: "Pillow.Image") -> "Pillow.Image":
    """Pillow would show every grey above 255 as white."""
    if image.mode[0] not in "IF":
        return image
    grey = image.convert("F")
    lowest, highest = cast(tuple[float, float], grey.getextrema())
    black, white = min(lowest, 0), max(highest, 65535 if image.mode.startswith("I;16") else 1)
    return grey.point(lambda value: (value - black) * (255 / (white - black))).convert("L")
