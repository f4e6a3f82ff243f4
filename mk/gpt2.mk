# The GPT-2 sample.

all: $(BIN)/gpt2

$(BIN)/gpt2: $(call objects,$(wildcard samples/gpt2/*.c)) $(BUILD)/libxmem.a
	$(call step,LINK) $(LINK) $^ $(LIBS) -o $@
