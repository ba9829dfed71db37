"""Loaded before torch is. Results are compared with the CPU's, so only the tests that ask for the GPUs see them."""

import atexit
import os
import shutil
import tempfile

os.environ.setdefault("TEST_GPUS", os.environ.get("CUDA_VISIBLE_DEVICES", "0,1"))
WITH_GPUS = {"CUDA_VISIBLE_DEVICES": os.environ["TEST_GPUS"]}
os.environ |= WITH_GPUS
os.environ["HF_ASSETS_CACHE"] = tempfile.mkdtemp()  # so that no test gets an encoding from an earlier run
atexit.register(shutil.rmtree, os.environ["HF_ASSETS_CACHE"], ignore_errors=True)

import pytest  # noqa: E402
import torch  # noqa: E402

GPUS = torch.cuda.device_count()  # which does not start CUDA
os.environ["CUDA_VISIBLE_DEVICES"] = ""
NEEDS_A_GPU = pytest.mark.gpu
