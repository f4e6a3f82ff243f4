# `make fuzz` runs libFuzzer on the readers of file headers, FUZZ_RUNS times from FUZZ_SEED, with 0 for a new one.
# The inputs that it finds worth keeping stay in $(FUZZ)/corpus, and one that fails lands beside that folder.

FUZZ_RUNS ?= 20000
FUZZ_SEED ?= 1

FUZZ         := $(BUILD)/fuzz
FUZZ_CC      := clang-14 -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
FUZZ_SOURCES := scripts/fuzz/files.c $(patsubst %,source/%.c,device/disk tensor/element tensor/layout \
                $(addprefix base/,cgroup cores error printable resident thread) \
                $(addprefix io/,catalog convention file folder index input json message npy safetensors types))
FUZZ_OBJECTS := $(FUZZ_SOURCES:%=$(FUZZ)/%.o)

tidy/scripts/fuzz/%: INCLUDES := -Iinclude -Isource

$(FUZZ_OBJECTS): $(FUZZ)/%.o: %
	$(call step,CLANG) $(FUZZ_CC) -std=c11 -D_GNU_SOURCE -DXMEM_ASSERTIONS $(CPPFLAGS) -Iinclude -Isource -MMD -MP -c $< -o $@

$(FUZZ)/files: $(FUZZ_OBJECTS)
	$(call step,LINK) $(FUZZ_CC) $(LDFLAGS) $^ -ljansson -lm -o $@

-include $(FUZZ_OBJECTS:.o=.d)

.PHONY: fuzz

fuzz:
	@$(NEED) compiler jansson clang-14 libfuzzer
	@$(MAKE) $(PARALLEL) $(FUZZ)/files
	@mkdir -p $(FUZZ)/corpus
	@cp source/test/io/*.safetensors source/test/io/stored/* $(FUZZ)/corpus
	@$(FUZZ)/files -seed=$(FUZZ_SEED) -runs=$(FUZZ_RUNS) -max_len=2048 -timeout=5 -malloc_limit_mb=16 -verbosity=0 \
	    -print_final_stats=1 -dict=scripts/fuzz/words -artifact_prefix=$(FUZZ)/ $(FUZZ)/corpus scripts/fuzz/seeds \
	    2> $(FUZZ)/log || { tail -n 100 $(FUZZ)/log >&2; exit 1; }
	@grep '^stat::' $(FUZZ)/log
