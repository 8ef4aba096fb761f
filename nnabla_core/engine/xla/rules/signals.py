"""The short-time Fourier transform and its inverse. nn.grad uses the transpose of each."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.xla.rules.table import Call, array_rule

Spectra = tuple[jax.Array, jax.Array]
"""The real and imaginary parts, each (batch, frequencies, frames)."""

# A window is a - (1 - a) cos(2πi / size).
_WINDOW_MEANS = {"hanning": 0.5, "hamming": 0.54, "rectangular": 1.0}


@dataclass(frozen=True)
class _Transform:
    """The settings of a short-time Fourier transform."""

    window_size: int
    stride: int
    fft_size: int
    window_type: str
    center: bool
    pad_mode: str

    @property
    def _margin(self) -> int:
        return self.fft_size // 2 if self.center else 0

    def _window(self) -> np.ndarray:
        mean = _WINDOW_MEANS[self.window_type]
        angles = 2 * np.pi * np.arange(self.window_size) / self.window_size
        spare = self.fft_size - self.window_size
        window = np.pad(mean - (1 - mean) * np.cos(angles), (spare // 2, spare - spare // 2))
        return window.astype(np.float32)

    def _frames(self, length: int) -> np.ndarray:
        """(frames, fft_size): the samples of a padded signal that are in each frame."""
        starts = np.arange(0, length - self.fft_size + 1, self.stride)
        return starts[:, None] + np.arange(self.fft_size)

    def _spectra(self, padded: jax.Array) -> Spectra:
        frames = padded[:, self._frames(padded.shape[1])] * self._window()
        spectra = jnp.fft.rfft(frames).swapaxes(1, 2)
        return spectra.real, spectra.imag

    def forward(self, signal: jax.Array) -> Spectra:
        """The spectra of (batch, samples)."""
        return self._spectra(jnp.pad(signal, [(0, 0), (self._margin,) * 2], self.pad_mode))

    def inverse(self, real: jax.Array, imaginary: jax.Array) -> jax.Array:
        """Overlap and add, divided by the summed squares of the window (Griffin and Lim 1984)."""
        batch, frequencies, frames = real.shape
        length = (frames - 1) * self.stride + self.fft_size
        # Each frequency but the first and the last also stands for its negative.
        weights = np.full((frequencies, 1), 2 / self.fft_size, np.float32)
        weights[[0, -1]] = 1 / self.fft_size
        _, transpose = jax.vjp(self._spectra, jnp.zeros((batch, length)))
        (total,) = transpose((real * weights, imaginary * weights))
        envelope = np.bincount(self._frames(length).ravel(), np.tile(self._window() ** 2, frames))
        kept = slice(self._margin, length - self._margin)
        return total[:, kept] / envelope[kept].astype(np.float32)


@array_rule("STFT")
def stft(call: Call, signal: jax.Array, as_istft_backward: bool, **args: Any) -> Spectra:
    """The short-time Fourier transform, or the transpose of its inverse."""
    transform = _Transform(**args)
    if not as_istft_backward:
        return transform.forward(signal)
    covered, transpose = jax.vjp(transform.inverse, jnp.zeros(call.shape), jnp.zeros(call.shape))
    return transpose(signal[:, : covered.shape[1]])


@array_rule("ISTFT")
def istft(
    call: Call, real: jax.Array, imaginary: jax.Array, as_stft_backward: bool, **args: Any
) -> jax.Array:
    """The inverse of the short-time Fourier transform, or its transpose."""
    transform = _Transform(**args)
    if not as_stft_backward:
        return transform.inverse(real, imaginary)
    _, transpose = jax.vjp(transform.forward, jnp.zeros(call.shape))
    return transpose((real, imaginary))[0]
