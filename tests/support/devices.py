"""Loaded before torch is. Results are compared with the CPU's, so only the tests that ask for the GPUs see them."""

import os

os.environ.setdefault("TEST_GPUS", os.environ.get("CUDA_VISIBLE_DEVICES", "0,1"))
WITH_GPUS = {"CUDA_VISIBLE_DEVICES": os.environ["TEST_GPUS"]}
os.environ |= WITH_GPUS

import pytest  # noqa: E402
import torch  # noqa: E402

GPUS = torch.cuda.device_count()  # which does not start CUDA
os.environ["CUDA_VISIBLE_DEVICES"] = ""
NEEDS_A_GPU = pytest.mark.skipif(not GPUS, reason="needs a CUDA device")
