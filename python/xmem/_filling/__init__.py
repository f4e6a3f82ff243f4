"""The parts of `xmem.load_model`, and of loads into its pools. Importing any of them imports PyTorch."""
