"""VACE with no adapter, which already follows poses. These are its authors' settings."""

from typing import Any

from codance.model.config import LoraSettings, ModelConfig, SamplingConfig

MODEL = ModelConfig(lora=LoraSettings(rank=0), pose=False, mask=False)
WINDOW: dict[str, Any] = {"fps": 16, "frames": 81, "height": 480, "width": 832}
# Wan's own negative prompt: a list of faults, in Chinese.
NEGATIVE_PROMPT = "\N{FULLWIDTH COMMA}".join([
    "色调艳丽", "过曝", "静态", "细节模糊不清", "字幕", "风格", "作品", "画作", "画面", "静止", "整体发灰", "最差质量",
    "低质量", "JPEG压缩残留", "丑陋的", "残缺的", "多余的手指", "画得不好的手部", "画得不好的脸部", "畸形的", "毁容的",
    "形态畸形的肢体", "手指融合", "静止不动的画面", "杂乱的背景", "三条腿", "背景人很多", "倒着走",
])  # fmt: skip
SAMPLING = SamplingConfig(
    steps=50, shift=16, guidance_scale=5, negative_prompt=NEGATIVE_PROMPT, negative_drops=(), retarget=True
)
