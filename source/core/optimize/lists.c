/* A group is the indices that are acquired together. Only then are their addresses known, and the group
 * then becomes one table, or several if some of its tensors overlap. */
#include "core/optimize/lists.h"

#include "core/cpu/vector.h"
#include "tensor/element.h"

enum { MOST_USES = TABLE_ROOM * MOST_ROLES + 1 };

/* ---- one index ---- */

static int64_t numbers_in(const XTensor *tensor) {
    int64_t elements = tensor_is_sparse(tensor) ? tensor->storage->entries : tensor_count(tensor);
    return elements * (int64_t)dtype_components(tensor->dtype);
}

int64_t tiles_of(const XTensor *tensor) {
    return divided_up(numbers_in(tensor), TILE);
}

static Use use_of(const Lists *lists, size_t index, int role) {
    bool only_read = role == GRADIENT || lists->id == KERNEL_SUM_SQUARES;
    return (Use){lists->list[role][index], only_read ? XM_READ : XM_READ_WRITE};
}

static Use use_of_sums(const Lists *lists) {
    return (Use){lists->sums, lists->id == KERNEL_SUM_SQUARES ? XM_READ_WRITE : XM_READ};
}

/* Whether its numbers lie without gaps, and in the same order in all roles. A sparse tensor's do, alone. */
static bool is_flat(const Lists *lists, size_t index) {
    const XTensor *first = lists->list[VALUE][index];
    bool flat = true;
    for (int role = 0; role < lists->roles && flat && !tensor_is_sparse(first); role++)
        flat = tensors_are_flat(first, lists->list[role][index]);
    return flat;
}

static TableEntry entry_of(const XTensor *first, int64_t first_tile) {
    return (TableEntry){.count = numbers_in(first),
                        .first_tile = first_tile,
                        .dtype = dtype_scalar(first->dtype),
                        .components = (int)dtype_components(first->dtype)};
}

/* ---- before ---- */

/* Acquiring finds a capture on the first device in time, and on any other too late. */
static XStatus check_later_streams(const Lists *lists) {
    for (size_t i = 1; i < lists->count; i++) {
        const Device *device = tensor_device(lists->list[VALUE][i]);
        if (device != tensor_device(lists->list[VALUE][i - 1]))
            TRY(stream_check_ready(stream_current(device)));
    }
    return XM_OK;
}

XStatus lists_reserve(Lists *lists, Reservation *reservation) {
    _Static_assert((int)MOST_ROLES <= MOST_COLUMNS, "each role is a column");
    TRY(check_later_streams(lists));
    *reservation = (Reservation){lists->count, .written = ~(1U << GRADIENT) % (1U << lists->roles),
                                 lists->sums, !lists->sums};
    lists->reservation = reservation;
    for (int role = 0; role < lists->roles; role++)
        reservation->lists[role] = lists->list[role];
    return reservation_begin(reservation);
}

/* ---- groups ---- */

typedef struct {
    const Lists *lists;
    const Device *device;
    int64_t next_tile; /* the first that has not been launched */
    size_t first;      /* the first use of an index: the sums come before them */
    size_t count;
    Group room;
    Use use[MOST_USES];
} Indices;

/* An empty group takes any index. */
static bool try_to_add(Indices *group, size_t index) {
    const Lists *lists = group->lists;
    size_t roles = (size_t)lists->roles;
    bool is_empty = group->count == group->first;
    const Device *device = tensor_device(lists->list[VALUE][index]);
    if (!is_empty && (group->count - group->first == TABLE_ROOM * roles || device != group->device))
        return false;
    size_t count = group->count;
    for (int role = 0; role < lists->roles; role++)
        group->use[count++] = use_of(lists, index, role);
    if (is_empty)
        group->room = (Group){0};
    size_t added = is_empty ? 0 : group->count;
    if (!group_add(&group->room, &group->use[added], count - added))
        return false;
    group->device = device;
    group->count = count;
    return true;
}

/* ---- tables ---- */

/* The memory that a table's tensors take. */
typedef struct {
    size_t count;
    intptr_t begin[MOST_USES], end[MOST_USES];
} Spans;

/* Adds a span, and tells whether it meets one of the first `earlier`. */
VECTORIZED static bool add_span(Spans *spans, size_t earlier, const char *data, size_t bytes) {
    intptr_t begin = spans->begin[spans->count] = (intptr_t)data;
    intptr_t end = spans->end[spans->count++] = begin + (intptr_t)bytes;
    intptr_t meets = 0;
    for (size_t i = 0; i < earlier; i++)
        meets |= (spans->begin[i] - end) & (begin - spans->end[i]);
    return meets < 0;
}

/* Fills the table from the group's uses, from `next` on, and returns the first that it had to leave out. */
static size_t fill_table(Table *table, Indices *group, size_t next) {
    Spans spans;
    spans.count = 0;
    for (table->count = 0; next < group->count; table->count++, next += (size_t)table->roles) {
        const XTensor *first = group->use[next].tensor;
        size_t skipped = tensor_is_sparse(first) ? sparse_values_offset(first->storage->entries) : 0;
        size_t earlier = spans.count;
        TableEntry *entry = &table->entry[table->count];
        *entry = entry_of(first, group->next_tile);
        for (int role = 0; role < table->roles; role++) {
            entry->data[role] = group->use[next + (size_t)role].data + skipped;
            size_t bytes = (size_t)entry->count * xm_dtype_size(role_dtype(entry->dtype, role));
            if (add_span(&spans, earlier, entry->data[role], bytes))
                return next;
        }
        group->next_tile += tiles_of(first);
    }
    return next;
}

static void begin_call(Call *call, const Lists *lists, const Table *table) {
    call_begin(call, lists->id);
    memcpy(call->kernel.parameter, lists->parameter, sizeof lists->parameter);
    call->kernel.seed = lists->seed;
    call->kernel.table = table;
}

static XStatus launch_tables(Indices *group, XStream *stream) {
    const Lists *lists = group->lists;
    Table table = {.roles = lists->roles};
    Call call;
    begin_call(&call, lists, &table);
    if (lists->sums) {
        call_operand(&call, lists->sums, group->use[0].access);
        call.kernel.operand[0].data = group->use[0].data;
        call.kernel.operand[0].keys = NULL;
    }
    for (size_t next = group->first; next < group->count;) {
        next = fill_table(&table, group, next);
        TRY(kernel_launch(stream, &call.kernel));
    }
    return XM_OK;
}

/* Leaves the group empty. */
static XStatus run_group(Indices *group) {
    if (group->count == group->first)
        return XM_OK;
    XStream *stream = stream_current(group->device);
    TRY(uses_acquire(group->use, group->count, stream));
    XStatus status = launch_tables(group, stream);
    uses_release(group->use, group->count, stream);
    group->count = group->first;
    return status;
}

static XStatus run_strided(Indices *group, size_t index) {
    const Lists *lists = group->lists;
    const XTensor *first = lists->list[VALUE][index];
    Table table = {lists->roles, 1, true, {entry_of(first, group->next_tile)}};
    group->next_tile += tiles_of(first);
    Call call;
    begin_call(&call, lists, &table);
    for (int role = 0; role < lists->roles; role++)
        call_operand(&call, lists->list[role][index], use_of(lists, index, role).access);
    TRY(call_flatten(&call));
    if (lists->sums)
        call_operand(&call, lists->sums, use_of_sums(lists).access);
    return call_run(&call);
}

/* A step is the same for a number wherever it lies, but for the counter of its noise. */
static XStatus step_excerpts(const void *context, XTensor *const *excerpts, int64_t first) {
    const Indices *whole = context;
    Lists lists = *whole->lists;
    lists.seed += (uint64_t)(whole->next_tile * TILE + first);
    lists.reservation = NULL;
    for (int role = 0; role < lists.roles; role++)
        lists.list[role] = &excerpts[role];
    return lists_run(&lists, 0, 1);
}

static XStatus take_index(Indices *group, size_t index) {
    const Lists *lists = group->lists;
    Use row[MOST_ROLES];
    for (int role = 0; role < lists->roles; role++)
        row[role] = use_of(lists, index, role);
    const Stage *stage =
        lists->reservation ? reservation_stage(lists->reservation, row, (size_t)lists->roles) : NULL;
    if (stage) {
        TRY(run_group(group));
        TRY(excerpts_run(row, (size_t)lists->roles, stage, step_excerpts, group));
        group->next_tile += tiles_of(row->tensor);
        return XM_OK;
    }
    if (!is_flat(lists, index)) {
        TRY(run_group(group));
        return run_strided(group, index);
    }
    while (!try_to_add(group, index))
        TRY(run_group(group));
    return XM_OK;
}

XStatus lists_run(const Lists *lists, size_t begin, size_t end) {
    Indices group;
    group.lists = lists;
    group.device = NULL;
    group.next_tile = 0;
    group.count = 0;
    if (lists->sums)
        group.use[group.count++] = use_of_sums(lists);
    group.first = group.count;
    for (size_t i = begin; i < end; i++)
        if (numbers_in(lists->list[VALUE][i]) > 0)
            TRY(take_index(&group, i));
    return run_group(&group);
}
