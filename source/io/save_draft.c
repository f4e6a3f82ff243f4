#include "io/save_draft.h"

#include <stdlib.h>

#include "io/stream_out.h"
#include "tensor/list.h"

XStatus draft_reserve(Draft *draft, size_t source_count, size_t most_sections) {
    if (!(draft->sources = list_new(source_count)))
        return XM_ERR_NO_MEMORY;
    draft->source_count = source_count;
    draft->sections = calloc(most_sections + 1, sizeof(Section));
    return draft->sections ? XM_OK : fail_records();
}

XStatus draft_add(Draft *draft, const XTensor *tensor, Section section) {
    if (section.count == 0)
        return XM_OK;
    XTensor **source = &draft->sources[section.source];
    Layout layout;
    tensor_layout(tensor, &layout);
    if (!*source && !(*source = tensor_view(tensor, &layout)))
        return XM_ERR_NO_MEMORY;
    draft->sections[draft->section_count++] = section;
    return XM_OK;
}

void draft_free(Draft *draft) {
    list_release(draft->sources, draft->source_count);
    free(draft->sections);
    free(draft->header);
}

XStatus draft_write(const Draft *draft, Output *output) {
    TRY(output_write(output, draft->header, draft->header_bytes));
    for (size_t i = 0; i < draft->section_count; i++) {
        const Section *section = &draft->sections[i];
        const XTensor *source = draft->sources[section->source];
        TRY(tensor_is_sparse(source)
                ? write_stored(output, source, section->dtype, section->start, section->count)
                : write_elements(output, source));
    }
    return XM_OK;
}
