"""Tone mapping of HDR video (HLG and PQ, ITU-R BT.2100) to SDR, with reference white as in ITU-R BT.2408."""

from functools import cache

import cv2
import numpy as np

PQ = 16  # transfer characteristics, as ITU-T H.273 and FFmpeg number them
HLG = 18
BT709_PRIMARIES = 1
BT2020_PRIMARIES = 9
P3_PRIMARIES = 12

REFERENCE_WHITE_NITS = 203  # diffuse white: 75% HLG, or 58% PQ
HLG_PEAK_NITS = 1000
HLG_SYSTEM_GAMMA = 1.2  # at that peak
SDR_GAMMA = 2.4  # ITU-R BT.1886
KNEE = 0.85  # of reference white; only brighter light is compressed

BT2020_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]])
BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
P3_TO_BT709 = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0982]])


def tone_map(signal: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """Convert a full-range HLG or PQ signal, uint16 [H, W, 3], to BT.709 SDR, uint8 [H, W, 3].

    Light up to the knee keeps its level relative to reference white. Brighter light rolls off towards SDR white,
    by the same factor in each channel so that hues are kept. Untagged primaries are taken to be BT.2020.
    """
    light = _display_light(signal, transfer)
    if primaries != BT709_PRIMARIES:
        light = cv2.transform(light, P3_TO_BT709 if primaries == P3_PRIMARIES else BT2020_TO_BT709)
    np.maximum(light, 0, out=light)

    red, green, blue = np.moveaxis(light, -1, 0)
    brightest = np.maximum(np.maximum(red, green), np.maximum(blue, KNEE))
    excess, headroom = brightest - KNEE, 1 - KNEE
    compressed = KNEE + headroom * excess / (excess + headroom)
    light *= (compressed / brightest)[..., None]
    return cv2.convertScaleAbs(light ** (1 / SDR_GAMMA), alpha=255)


def _display_light(signal: np.ndarray, transfer: int) -> np.ndarray:
    """Apply the EOTF. Returns float32 [H, W, 3], in which 1 is reference white."""
    if transfer == PQ:
        return _pq_nits()[signal] / REFERENCE_WHITE_NITS
    scene = _hlg_scene_light()[signal]
    luminance = cv2.transform(scene, BT2020_LUMINANCE)
    gain = HLG_PEAK_NITS / REFERENCE_WHITE_NITS * luminance ** (HLG_SYSTEM_GAMMA - 1)  # the OOTF
    return scene * gain[..., None]


@cache
def _pq_nits() -> np.ndarray:
    """Tabulate the PQ EOTF for each 16-bit code."""
    m1, m2 = 2610 / 16384, 2523 / 4096 * 128
    c1, c2, c3 = 3424 / 4096, 2413 / 4096 * 32, 2392 / 4096 * 32
    power = np.linspace(0, 1, 2**16) ** (1 / m2)
    nits = 10_000 * (np.maximum(power - c1, 0) / (c2 - c3 * power)) ** (1 / m1)
    return nits.astype(np.float32)


@cache
def _hlg_scene_light() -> np.ndarray:
    """Tabulate the inverse HLG OETF, from 0 to 1, for each 16-bit code."""
    a, b, c = 0.17883277, 0.28466892, 0.55991073
    signal = np.linspace(0, 1, 2**16)
    light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12)
    return light.astype(np.float32)
