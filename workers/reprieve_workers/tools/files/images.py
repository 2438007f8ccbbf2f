"""Attaches images in a form that model providers take.

A provider that rejects an image rejects every later request of that conversation, so each is checked first.
"""

import base64
import io
import re
import warnings
from typing import IO

from reprieve_workers.tools.authoring.context import BuiltInContext, ToolError

MAX_SIDE = 2000
MAX_BYTES = 3 * 2**20
_SIGNATURE = re.compile(rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP", re.DOTALL)
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")


def is_image(start: bytes) -> bool:
    return bool(_SIGNATURE.match(start))


def attach_image(context: BuiltInContext, file: IO[bytes], name: str, one_of: int = 1) -> str:
    """Returns a description of the image. `one_of` images share the room."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    room = MAX_BYTES // one_of
    data = file.read(room + 1)
    try:
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
            original = Image.open(file, formats=_FORMATS)
        kind, size = original.format or "", original.size
        description = f"a {kind} image of {size[0]}×{size[1]}"
        animated = getattr(original, "is_animated", False)
        image = ImageOps.exif_transpose(original)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError, Warning) as error:
        cause = "it is damaged" if isinstance(error, UnidentifiedImageError) else error
        raise ToolError(f"{name} cannot be read as an image: {cause}") from None

    if len(data) > room or max(size) > MAX_SIDE or animated or kind not in ("PNG", "JPEG", "WEBP"):
        kind, side = "JPEG" if kind in ("JPEG", "MPO") else "PNG", MAX_SIDE
        image = image.convert("RGB" if kind == "JPEG" else "RGBA")
        while True:
            image.thumbnail((side, side))
            image.save(encoded := io.BytesIO(), kind)
            if len(data := encoded.getvalue()) <= room:
                break
            side = max(image.size) * 2 // 3
        description += f", shown at {image.width}×{image.height}" * (max(image.size) < max(size))
        description += ", first frame only" * animated
    block = {"type": "image", "mimeType": f"image/{kind.lower()}", "data": base64.b64encode(data).decode()}
    context.attachments.append(block)
    return description
