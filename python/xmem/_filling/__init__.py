"""The parts of `xmem.load_model`. Importing any of them imports PyTorch."""
