"""Decode an image, and encode it within the limits that all providers share."""

from io import BytesIO

from PIL import Image, ImageOps, UnidentifiedImageError

from ..protocol.events import ImageAttachment

MAX_IMAGE_SIDE_PIXELS = 2000  # Anthropic's limit for a request with more than 20 images
MAX_IMAGE_BYTES = 700_000  # In base64, `MAX_NEW_IMAGES` of this size fit in Gemini's 20 MB request limit.
MAX_DECODED_PIXELS = 80_000_000
_ACCEPTED_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_PORTABLE_FORMATS = ("PNG", "JPEG")  # xAI and llama.cpp reject WebP, and Gemini rejects GIF.
_JPEG_QUALITY = 85


class InvalidImageError(Exception):
    """An image's data cannot be decoded. The message is a phrase that gives the cause."""


def normalize_image(image: ImageAttachment) -> ImageAttachment:
    """Return `image` if every provider accepts it, and otherwise a scaled PNG or JPEG of its first frame."""
    try:
        with Image.open(BytesIO(image.data), formats=_ACCEPTED_FORMATS) as source:
            if source.width * source.height > MAX_DECODED_PIXELS:
                raise InvalidImageError(f"it has more than {MAX_DECODED_PIXELS:,} pixels")
            source.load()
            if (
                source.format in _PORTABLE_FORMATS
                and source.get_format_mimetype() == image.media_type
                and max(source.size) <= MAX_IMAGE_SIDE_PIXELS
                and len(image.data) <= MAX_IMAGE_BYTES
            ):
                return image
            return _encode_within_limits(ImageOps.exif_transpose(source), source.format == "JPEG")
    except UnidentifiedImageError:
        raise InvalidImageError("it is not a valid PNG, JPEG, WebP or GIF file") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InvalidImageError(str(error).rstrip(".")) from None


def _encode_within_limits(source: Image.Image, is_lossy: bool) -> ImageAttachment:
    """Encode `source` as a PNG, unless it `is_lossy` or that is too large, and otherwise as a JPEG."""
    scaled = source.convert("RGBA")
    scaled.thumbnail((MAX_IMAGE_SIDE_PIXELS, MAX_IMAGE_SIDE_PIXELS))
    if not is_lossy and len(data := _encode_image(scaled, "PNG")) <= MAX_IMAGE_BYTES:
        return ImageAttachment("image/png", data)
    opaque = Image.new("RGB", scaled.size, "white")
    opaque.paste(scaled, mask=scaled)
    while len(data := _encode_image(opaque, "JPEG")) > MAX_IMAGE_BYTES:
        side_pixels = max(opaque.size) * 3 // 4
        opaque.thumbnail((side_pixels, side_pixels))
    return ImageAttachment("image/jpeg", data)


def _encode_image(image: Image.Image, image_format: str) -> bytes:
    buffer = BytesIO()
    image.save(buffer, image_format, quality=_JPEG_QUALITY)
    return buffer.getvalue()
