"""Formats that hold named tensors: `checkpoint`, `fcv1`, `npy` and `safetensors`.

`tensor_format` makes rows of them, and `streamed` does so a range at a time.
"""
