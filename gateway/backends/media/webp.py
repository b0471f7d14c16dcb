"""Decodes a WebP with Pillow's libwebp, which scales it as it goes. Pillow itself would hold four whole copies.

The structures are those of libwebp's decode.h, with the fields that are not used as padding.
"""

import struct
from collections.abc import Callable
from ctypes import CDLL, Structure, addressof, byref, c_int, c_size_t, c_void_p, create_string_buffer

from PIL import Image, _webp

Size = tuple[int, int]
_ABI_VERSION, _RGBA = 0x0209, 1


class _Config(Structure):
    _fields_ = (
        ("_input", c_int * 10),
        ("colorspace", c_int),
        ("_output_size", c_int * 2),
        ("is_external_memory", c_int),
        ("rgba", c_void_p),
        ("stride", c_int),
        ("size", c_size_t),
        ("_rest_of_yuva", c_void_p * 5),
        ("_strides_and_pad", c_int * 8),
        ("_private_memory", c_void_p),
        ("_filtering_and_cropping", c_int * 7),
        ("use_scaling", c_int),
        ("scaled_width", c_int),
        ("scaled_height", c_int),
        ("_other_options", c_int * 9),
    )


def decoded(content: bytes, size: Size, fitting: Callable[[Size], Size]) -> Image.Image | None:
    """The first frame, at the size that `fitting` gives for it. None if that is left to Pillow."""
    library, config = CDLL(_webp.__file__), _Config()
    if not (hasattr(library, "WebPDecode") and library.WebPInitDecoderConfigInternal(byref(config), _ABI_VERSION)):
        return None
    content, size = _first_frame(content) or (content, size)
    config.scaled_width, config.scaled_height = scaled = fitting(size)
    config.use_scaling, config.colorspace, config.is_external_memory = scaled != size, _RGBA, True
    pixels = create_string_buffer(4 * scaled[0] * scaled[1])
    config.rgba, config.stride, config.size = addressof(pixels), 4 * scaled[0], len(pixels)
    failure = library.WebPDecode(content, c_size_t(len(content)), byref(config))
    return None if failure else Image.frombytes("RGBA", scaled, pixels.raw)


def _first_frame(content: bytes) -> tuple[bytes, Size] | None:
    """The data and size of an animation's first frame, from its ANMF chunk."""
    at = 12
    while at + 8 <= len(content):
        name, length = struct.unpack_from("<4sI", content, at)
        if name == b"ANMF":
            width, height = (1 + int.from_bytes(content[start : start + 3], "little") for start in (at + 14, at + 17))
            return content[at + 24 : at + 8 + length], (width, height)
        at += 8 + length + length % 2
    return None
