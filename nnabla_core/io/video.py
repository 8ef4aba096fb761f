"""MP4 files, encoded by the FFmpeg that imageio-ffmpeg brings."""

from __future__ import annotations

import math
import subprocess
from pathlib import Path

import numpy as np

from nnabla_core.errors import RunError, UserError
from nnabla_core.io.outputs import check_output

_SMALLEST_SIDE = 256


def check_video(path: Path, key: str = "out") -> None:
    """Refuse a film's name before the work: another suffix, no encoder, or a file to keep."""
    suffix = path.suffix.lower()
    if suffix not in (".gif", ".mp4"):
        raise UserError(f"{key}={path} must end in .gif or .mp4.")
    if suffix == ".mp4":
        _ffmpeg()
    check_output(path, key=key)


def write_mp4(frames: np.ndarray, path: Path, frames_per_second: float) -> None:
    """Encode uint8 (frames, H, W, 1 or 3) as H.264 in the form that browsers and phones play.

    That form keeps one colour for 2x2 pixels and needs even sides. So small or odd frames are
    enlarged by an even factor, with crisp pixels.
    """
    _, height, width, channels = frames.shape
    scale = math.ceil(_SMALLEST_SIDE / max(height, width))
    if scale > 1 or height % 2 or width % 2:
        scale = 2 * math.ceil(scale / 2)
    command = [
        *(_ffmpeg(), "-y", "-loglevel", "error"),
        *("-f", "rawvideo", "-pix_fmt", "gray" if channels == 1 else "rgb24"),
        *("-s", f"{width}x{height}", "-r", str(frames_per_second), "-i", "-"),
        *("-vf", f"scale=iw*{scale}:ih*{scale}:flags=neighbor", "-colorspace", "smpte170m"),
        *("-c:v", "libx264", "-crf", "18", "-pix_fmt", "yuv420p", "-movflags", "+faststart"),
        *("-f", "mp4", str(path.absolute())),
    ]
    done = subprocess.run(command, input=frames.tobytes(), capture_output=True)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip()
        raise RunError(f"FFmpeg could not write the film in {path.parent}: {reason}")


def _ffmpeg() -> str:
    try:
        import imageio_ffmpeg
    except ImportError:
        raise UserError(
            "MP4 needs an encoder: pip install 'nnabla-lab[video]'. Or write a .gif."
        ) from None
    return imageio_ffmpeg.get_ffmpeg_exe()
