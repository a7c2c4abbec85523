"""Valid image files for tests."""

import random
from io import BytesIO

from PIL import Image


def make_image_bytes(size=(16, 16), color="red", image_format="PNG", *, is_noise=False):
    """Return an image file of `size`, filled with `color`, or with incompressible pixels if `is_noise`."""
    image = Image.new("RGB", size, color)
    if is_noise:
        image.frombytes(random.Random(0).randbytes(3 * size[0] * size[1]))
    image.save(buffer := BytesIO(), image_format)
    return buffer.getvalue()
