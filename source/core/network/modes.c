#include "core/network/modes.h"

void modes_append(Modes *modes, const Modes *more) {
    for (int i = 0; i < more->count; i++)
        modes_add(modes, more->at[i]);
}

int64_t modes_elements(const Modes *modes) {
    int64_t elements = 1;
    for (int i = 0; i < modes->count; i++)
        elements *= modes->at[i].length;
    return elements;
}

int64_t modes_span(const Modes *modes) {
    return modes_offset(modes, modes_elements(modes) - 1) + 1;
}

const Mode *modes_find(const Modes *modes, int32_t label) {
    for (int i = 0; i < modes->count; i++)
        if (modes->at[i].label == label)
            return &modes->at[i];
    return NULL;
}

int64_t modes_stride(const Modes *modes, int32_t label) {
    const Mode *mode = modes_find(modes, label);
    return mode ? mode->stride : 0;
}

static Modes select_modes(const Modes *modes, const Vertex *vertex, bool in) {
    Modes selected;
    selected.count = 0;
    for (int i = 0; i < modes->count; i++)
        if (vertex_has(vertex, modes->at[i].label) == in)
            modes_add(&selected, modes->at[i]);
    return selected;
}

Modes modes_in(const Modes *modes, const Vertex *vertex) {
    return select_modes(modes, vertex, true);
}

Modes modes_not_in(const Modes *modes, const Vertex *vertex) {
    return select_modes(modes, vertex, false);
}

Modes modes_within(const Modes *modes, const Modes *tensor) {
    Modes within = *modes;
    for (int i = 0; i < within.count; i++)
        within.at[i].stride = modes_stride(tensor, within.at[i].label);
    return within;
}

void modes_sort(Modes *modes) {
    for (int sorted = 1; sorted < modes->count; sorted++) {
        Mode mode = modes->at[sorted];
        int place = sorted;
        for (; place > 0 && modes->at[place - 1].stride > mode.stride; place--)
            modes->at[place] = modes->at[place - 1];
        modes->at[place] = mode;
    }
}

int64_t modes_pack(Modes *modes, int64_t stride) {
    for (int i = 0; i < modes->count; i++) {
        modes->at[i].stride = stride;
        stride *= modes->at[i].length;
    }
    return stride;
}

bool modes_make_one_axis(const Modes *modes) {
    for (int i = 1; i < modes->count; i++)
        if (modes->at[i].stride != modes->at[i - 1].stride * modes->at[i - 1].length)
            return false;
    return true;
}

int64_t modes_offset(const Modes *modes, int64_t index) {
    int64_t offset = 0;
    for (int i = 0; i < modes->count; i++) {
        offset += index % modes->at[i].length * modes->at[i].stride;
        index /= modes->at[i].length;
    }
    return offset;
}

void modes_tabulate(const Modes *a, const Modes *b, OffsetPair *table) {
    int64_t done = 1;
    table[0] = (OffsetPair){0, 0};
    for (int i = 0; i < a->count; done *= a->at[i++].length)
        for (int64_t next = done; next < done * a->at[i].length; next++)
            table[next] = (OffsetPair){table[next - done].a + (uint32_t)a->at[i].stride,
                                       table[next - done].b + (uint32_t)b->at[i].stride};
}

int64_t divisor_from(int64_t number, int64_t least) {
    return least <= 1 ? 1 : number / divisor_up_to(number, number / least);
}

int64_t divisor_up_to(int64_t number, int64_t most) {
    int64_t best = 1;
    for (int64_t small = 1; small <= most && small <= number / small; small++) {
        if (number % small != 0)
            continue;
        if (number / small <= most)
            return number / small;
        best = small;
    }
    return best;
}
