"""The limits of a film, and MP4 files through imageio-ffmpeg."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from nnabla_core.errors import RunError, UserError
from nnabla_core.io.outputs import check_output

MAX_FRAMES = 10_000
_MAX_FRAME_SIDE = 8192
_MAX_GIF_PIXELS = 500_000_000  # Pillow holds every frame until the last is there
_SMALLEST_SIDE = 256


def check_video(
    path: Path,
    key: str = "out",
    frames: int = 1,
    size: tuple[int, ...] = (1, 1),
    keys: str = "frames",
) -> None:
    """Refuse a film before the work: another suffix, no encoder, too large, or a file to keep.

    It has `frames` frames of `size` (height, width), and the user sets those through `keys`.
    """
    suffix = path.suffix.lower()
    if suffix not in (".gif", ".mp4"):
        raise UserError(f"{key}={path} must end in .gif or .mp4.")
    if suffix == ".mp4" and find_spec("imageio_ffmpeg") is None:
        raise UserError("MP4 needs an encoder: pip install 'nnabla-lab[video]'. Or write a .gif.")
    film = f"{key}={path} would have {frames:,} frames of {size[1]}x{size[0]} pixels"
    if frames > MAX_FRAMES or max(size) > _MAX_FRAME_SIDE:
        limit = f"{MAX_FRAMES:,} frames, of {_MAX_FRAME_SIDE} a side"
        raise UserError(f"{film}, and the limit is {limit}. Lower {keys}.")
    if suffix == ".gif" and frames * math.prod(size) > _MAX_GIF_PIXELS:
        limit = f"{_MAX_GIF_PIXELS:,} pixels in all"
        raise UserError(f"{film}, and a GIF's limit is {limit}. Lower {keys}, or write an .mp4.")
    check_output(path, key=key)


def write_mp4(
    frames: Iterable[np.ndarray], shape: tuple[int, ...], path: Path, frames_per_second: float
) -> None:
    """Encode uint8 frames of `shape` (H, W, 1 or 3) as the H.264 that browsers and phones play.

    That form keeps one colour for 2x2 pixels and needs even sides. So small or odd frames are
    enlarged by an even factor, with crisp pixels.
    """
    import imageio_ffmpeg

    height, width, channels = shape
    scale = math.ceil(_SMALLEST_SIDE / max(height, width))
    if scale > 1 or height % 2 or width % 2:
        scale = 2 * math.ceil(scale / 2)
    options = f"-vf scale=iw*{scale}:ih*{scale}:flags=neighbor -colorspace smpte170m -crf 18"
    writer = imageio_ffmpeg.write_frames(
        path.absolute(),
        (width, height),
        pix_fmt_in="gray" if channels == 1 else "rgb24",
        fps=frames_per_second,
        quality=None,
        codec="libx264",
        macro_block_size=1,
        ffmpeg_log_level="error",
        output_params=f"{options} -movflags +faststart -f mp4".split(),
    )
    with closing(writer):
        writer.send(None)
        for frame in frames:
            writer.send(frame.tobytes())
    try:  # the writer ignores FFmpeg's exit status
        imageio_ffmpeg.count_frames_and_secs(path.absolute())
    except RuntimeError as error:
        raise RunError(f"FFmpeg could not write the film in {path.parent}.") from error
