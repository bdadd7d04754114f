"""Images from tools and people."""

from dataclasses import dataclass, field


@dataclass
class Image:
    """Return this from a tool to show the model a picture: the bytes of a PNG, JPEG, GIF, WebP, BMP or TIFF file."""

    data: bytes = field(repr=False)
