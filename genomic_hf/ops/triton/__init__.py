"""Triton kernels as torch operators, each with the function that gives it a gradient."""

import os

# The kernels were timed with it on. Triton 3.9 warns if it is left to the default.
os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")
