"""The parts of `xmem.offload`. Importing any of them imports PyTorch."""
