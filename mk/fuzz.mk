# `make fuzz` runs libFuzzer on the readers of file headers and on formulas, FUZZ_RUNS times from FUZZ_SEED, with 0 for a new one.
# The inputs that it finds worth keeping stay in $(FUZZ)/corpus and formula-corpus, and one that fails lands beside those.

FUZZ_RUNS ?= 20000
FUZZ_SEED ?= 1

FUZZ         := $(BUILD)/fuzz
FUZZ_CC      := clang-14 -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
FUZZ_SOURCES := scripts/fuzz/files.c $(patsubst %,source/%.c,device/disk tensor/element tensor/layout \
                $(addprefix base/,cgroup cores error printable resident thread) \
                $(addprefix io/,catalog convention file folder index input json message npy safetensors types))
FUZZ_FORMULA := scripts/fuzz/formulas.c $(patsubst %,source/%.c,tensor/element $(addprefix base/,cgroup cores error printable thread) \
                $(addprefix core/eval/,derive lower parse program))
FUZZ_OBJECTS := $(patsubst %,$(FUZZ)/%.o,$(sort $(FUZZ_SOURCES) $(FUZZ_FORMULA)))

tidy/scripts/fuzz/%: INCLUDES := -Iinclude -Isource

$(FUZZ_OBJECTS): $(FUZZ)/%.o: %
	$(call step,CLANG) $(FUZZ_CC) -std=c11 -D_GNU_SOURCE -DXMEM_ASSERTIONS $(CPPFLAGS) -Iinclude -Isource -MMD -MP -c $< -o $@

$(FUZZ)/files: $(FUZZ_SOURCES:%=$(FUZZ)/%.o)
$(FUZZ)/formulas: $(FUZZ_FORMULA:%=$(FUZZ)/%.o)
$(FUZZ)/files $(FUZZ)/formulas:
	$(call step,LINK) $(FUZZ_CC) $(LDFLAGS) $^ -ljansson -lm -o $@

-include $(FUZZ_OBJECTS:.o=.d)

# $(call run_fuzzer,program,its arguments)
run_fuzzer = $(FUZZ)/$1 -seed=$(FUZZ_SEED) -runs=$(FUZZ_RUNS) -timeout=5 -malloc_limit_mb=16 -verbosity=0 -print_final_stats=1 \
             -artifact_prefix=$(FUZZ)/ $2 2> $(FUZZ)/log || { tail -n 100 $(FUZZ)/log >&2; exit 1; }; grep '^stat::' $(FUZZ)/log

.PHONY: fuzz

fuzz:
	@$(NEED) compiler jansson clang-14 libfuzzer
	@$(MAKE) $(PARALLEL) $(FUZZ)/files $(FUZZ)/formulas
	@mkdir -p $(FUZZ)/corpus $(FUZZ)/formula-corpus
	@cp source/test/io/*.safetensors source/test/io/stored/* $(FUZZ)/corpus
	@$(call run_fuzzer,files,-max_len=2048 -dict=scripts/fuzz/words $(FUZZ)/corpus scripts/fuzz/seeds)
	@split -l 1 scripts/fuzz/formulas $(FUZZ)/formula-corpus/seed-
	@$(call run_fuzzer,formulas,-max_len=1100 $(FUZZ)/formula-corpus)
