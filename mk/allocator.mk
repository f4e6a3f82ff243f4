# Training on xmem as PyTorch's allocator, beside PyTorch's own.

.PHONY: bench-allocator

bench-allocator:
	$(call with_package,torch,$(CLIENTS_VENV),bench/python/allocator.py $(WORKLOADS))
