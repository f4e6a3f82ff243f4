/* A row as the team that works on it sees it. The members fetch it into shared memory once, each its own
 * part, and then pass over it as often as they like; what does not fit is read again. There are two kinds,
 * with the same functions:
 *
 *     row.fold(start, merge, term, operands...)  merges term(x, ...) over the row, for all members
 *     row.write(value, operands...)              writes value(column, x, ...) to the result's row
 *     row.any_beside(condition)                  whether it holds for any row that folds together with this
 *     row.expect(operand)                        says that its row will be read soon
 *     row.change(value)                          makes each x value(x), if all are held, in f32 or f64
 *
 * The numbers that further operands have in x's column follow x as arguments.
 */
#ifndef XMEM_CORE_REDUCE_CUDA_ROW_CUH
#define XMEM_CORE_REDUCE_CUDA_ROW_CUH

#include "core/reduce/cuda/teams.cuh"

constexpr int LARGEST_BLOCK = 1024;

struct RowPlan {
    RowMap<REDUCE_OPERANDS> rows;
    Teams teams;
    int cluster_bits; /* a team has the same threads of each block of its cluster */
    int slots;        /* that a thread has in shared memory */
    bool holds_all;   /* they are enough */
    int64_t length;
    XDType dtype;
    bool is_wider[REDUCE_OPERANDS]; /* f32, beside a narrower source */
    char *data[REDUCE_OPERANDS];
    int64_t stride[REDUCE_OPERANDS]; /* along the row; 0 for an operand that is not there */

    /* For the programs. */
    double parameter, share; /* the second is 1 / length */
    double root;             /* of the parameter */
    bool centres, skips;
    uint64_t skipped;
    size_t operand_count;
    XDType label_dtype;
    const Rule *rule;
    ErrorRecord *errors;
};

extern __shared__ Chunk held_rows[];

/* What the two kinds have in common. SHARES is as for Teams::combine. */
template <int SHARES> struct RowBase {
    const RowPlan &plan;
    int member, members;
    int64_t index;
    int64_t length; /* 0 for a team past the last row, which then points to the first */
    Pack<int64_t, REDUCE_OPERANDS> offset;

    __device__ explicit RowBase(const RowPlan &of) : plan(of) {
        int block = static_cast<int>(blockIdx.x) & ((1 << plan.cluster_bits) - 1);
        member = block * plan.teams.size + plan.teams.member();
        members = plan.teams.size << plan.cluster_bits;
        index =
            static_cast<int64_t>(blockIdx.x >> plan.cluster_bits) * plan.teams.in_a_block + plan.teams.team();
        length = index < plan.rows.count ? plan.length : 0;
        offset = plan.rows.offsets(length > 0 ? index : 0);
    }

    __device__ bool is_wider(int operand) const {
        return operand != SOURCE && plan.is_wider[operand];
    }

    __device__ bool leads() const {
        return member == 0 && length > 0;
    }

    /* The members of a team all have one condition, so the blocks of a cluster agree. */
    __device__ bool any_beside(bool condition) const {
        bool within_warp = plan.teams.size * plan.teams.gap <= WARP && plan.cluster_bits == 0;
        return within_warp ? __any_sync(WHOLE_WARP, condition) : __syncthreads_or(condition);
    }

    template <typename Value, typename Merge> __device__ Value combine(Value value, Merge merge) const {
        value = plan.teams.combine<SHARES>(value, merge);
#if __CUDA_ARCH__ >= 900
        if (plan.cluster_bits > 0) {
            __shared__ Value of_block[WARP];
            Value *own = &of_block[plan.teams.team()];
            if (plan.teams.member() == 0)
                *own = value;
            __cluster_barrier_arrive();
            __cluster_barrier_wait();
            value = *static_cast<Value *>(__cluster_map_shared_rank(own, 0));
#pragma unroll 1
            for (unsigned block = 1; block < 1U << plan.cluster_bits; block++)
                value = merge(value, *static_cast<Value *>(__cluster_map_shared_rank(own, block)));
            __cluster_barrier_arrive();
            __cluster_barrier_wait();
        }
#endif
        return value;
    }
};

/* Adjacent numbers of the type T, under 2^31 of them. The team has a member for each of the head and of the
 * tail. */
template <typename T> struct ChunkedRow : RowBase<WARP> {
    using Real = Wide<T>;
    static constexpr int N = IN_A_CHUNK<T>;
    Cut<T, int> cut;
    Real head, tail;

    __device__ explicit ChunkedRow(const RowPlan &of)
        : RowBase(of), cut(address(SOURCE, 0), static_cast<int>(length)) {
#pragma unroll 1
        for (int slot = 0, chunk = member; slot < plan.slots && chunk < cut.chunks; slot++, chunk += members)
            start_copy(held(slot), chunks() + chunk);
        head = member < cut.head ? at(SOURCE, member) : 0;
        tail = member < cut.tail ? at(SOURCE, tail_column()) : 0;
    }

    __device__ Real at(int operand, int64_t column) const {
        if (is_mixed(operand))
            return *address<Real>(operand, column);
        return widen(plan.dtype, *address(operand, column));
    }
    __device__ void put(int64_t column, Real value) const {
        if (is_mixed(RESULT))
            *address<Real>(RESULT, column) = value;
        else
            *address(RESULT, column) = narrow<T>(plan.dtype, value);
    }

    template <typename Value, typename Merge, typename Term, typename... Operands>
    __device__ Value fold(Value value, Merge merge, Term term, Operands... operands) const {
        each_chunk(
            [&](int, auto... numbers) {
                Value sum = term(numbers.at[0]...);
                for (int k = 1; k < N; k++)
                    sum = merge(sum, term(numbers.at[k]...));
                value = merge(value, sum);
            },
            operands...);
        each_end([&](int, auto... number) { value = merge(value, term(number...)); }, operands...);
        return combine(value, merge);
    }

    template <typename Value, typename... Operands>
    __device__ void write(Value value, Operands... operands) const {
        bool whole = lies_in_chunks(RESULT);
        each_chunk(
            [&](int column, auto... numbers) {
                Numbers<T> values;
                for (int k = 0; k < N; k++)
                    values.at[k] = value(column + k, numbers.at[k]...);
                Chunk chunk = narrow_chunk<T>(plan.dtype, values);
                T *to = reinterpret_cast<T *>(plan.data[RESULT]) + offset.at[RESULT] + column;
                if (whole)
                    *reinterpret_cast<Chunk *>(to) = chunk;
                else
                    for (T stored : same_bits<Pack<T, N>>(chunk).at)
                        *to++ = stored;
            },
            operands...);
        each_end([&](int column, auto... number) { put(column, value(column, number...)); }, operands...);
    }

    __device__ void expect(int operand) const {
#pragma unroll 1
        for (int chunk = member; chunk < cut.chunks; chunk += members)
            prefetch(address(operand, cut.start_of(chunk)));
    }

    template <typename Value> __device__ void change(Value value) {
        static_assert(std::is_same_v<T, Real>);
        int slot = 0;
        each_chunk([&](int, Numbers<T> numbers) {
            for (Real &number : numbers.at)
                number = value(number);
            *held(slot++) = narrow_chunk<T>(plan.dtype, numbers);
        });
        if (member < cut.head)
            head = value(head);
        if (member < cut.tail)
            tail = value(tail);
    }

  private:
    /* Operands that are read or written along the row have the stride 1. */
    template <typename As = T> __device__ As *address(int operand, int64_t column) const {
        return reinterpret_cast<As *>(plan.data[operand]) + offset.at[operand] + column;
    }
    __device__ bool is_mixed(int operand) const {
        return std::is_same_v<T, Half> && is_wider(operand);
    }
    __device__ const Chunk *chunks() const {
        return reinterpret_cast<const Chunk *>(address(SOURCE, cut.head));
    }
    __device__ Chunk *held(int slot) const {
        return &held_rows[slot * blockDim.x + threadIdx.x];
    }
    __device__ int tail_column() const {
        return cut.start_of(cut.chunks) + member;
    }
    __device__ bool lies_in_chunks(int operand) const {
        return starts_chunk(address(operand, cut.head));
    }

    __device__ Numbers<T> numbers_at(int operand, int column) const {
        if (is_mixed(operand) && starts_chunk(address<Real>(operand, cut.head)))
            return load_wide<T>(address<Real>(operand, column));
        if (!is_mixed(operand) && lies_in_chunks(operand))
            return widen_chunk<T>(plan.dtype,
                                  __ldca(reinterpret_cast<const Chunk *>(address(operand, column))));
        Numbers<T> numbers;
        for (int k = 0; k < N; k++)
            numbers.at[k] = at(operand, column + k);
        return numbers;
    }

    template <typename Visit, typename... Operands>
    __device__ void each_chunk(Visit visit, Operands... operands) const {
        await_copies();
#pragma unroll 1
        for (int slot = 0, chunk = member; chunk < cut.chunks; slot++, chunk += members) {
            Chunk loaded = slot < plan.slots ? *held(slot) : __ldca(chunks() + chunk);
            int column = cut.start_of(chunk);
            visit(column, widen_chunk<T>(plan.dtype, loaded), numbers_at(operands, column)...);
        }
    }

    template <typename Visit, typename... Operands>
    __device__ void each_end(Visit visit, Operands... operands) const {
        if (member < cut.head)
            visit(member, head, at(operands, member)...);
        if (member < cut.tail)
            visit(tail_column(), tail, at(operands, tail_column())...);
    }
};

/* Numbers at any stride, of any dtype whose wide type is W. They are held as that. */
template <typename W> struct StridedRow : RowBase<LARGEST_BLOCK> {
    using Real = W;
    int held_count; /* of this member's numbers */

    __device__ explicit StridedRow(const RowPlan &of) : RowBase(of) {
        int64_t own = (length - member + members - 1) >> (plan.teams.size_bits + plan.cluster_bits);
        held_count = static_cast<int>(lesser(own, plan.slots));
        if (is_wide())
            fetch<W>();
        else if (is_half())
            fetch<Half>();
        else
            held_count = 0;
    }

    __device__ W at(int operand, int64_t column) const {
        int64_t place = offset.at[operand] + column * plan.stride[operand];
        if (is_wide() || is_wider(operand))
            return reinterpret_cast<const W *>(plan.data[operand])[place];
        return load_any(plan.dtype, plan.data[operand], place);
    }
    __device__ void put(int64_t column, W value) const {
        int64_t place = offset.at[RESULT] + column * plan.stride[RESULT];
        if (is_wide() || is_wider(RESULT))
            reinterpret_cast<W *>(plan.data[RESULT])[place] = value;
        else if (is_half())
            reinterpret_cast<Half *>(plan.data[RESULT])[place] = narrow<Half>(plan.dtype, value);
        else
            store_any(plan.dtype, plan.data[RESULT], place, value);
    }

    template <typename Value, typename Merge, typename Term, typename... Operands>
    __device__ Value fold(Value value, Merge merge, Term term, Operands... operands) const {
        each([&](int64_t column, W x) { value = merge(value, term(x, at(operands, column)...)); });
        return combine(value, merge);
    }

    template <typename Value, typename... Operands>
    __device__ void write(Value value, Operands... operands) const {
        each([&](int64_t column, W x) { put(column, value(column, x, at(operands, column)...)); });
    }

    __device__ void expect(int) const {}

    template <typename Value> __device__ void change(Value value) {
#pragma unroll 1
        for (int slot = 0; slot < held_count; slot++)
            held(slot) = value(held(slot));
    }

  private:
    __device__ bool is_wide() const {
        return sizeof(W) == sizeof(double) || plan.dtype == XM_F32;
    }
    __device__ bool is_half() const {
        return plan.dtype == XM_F16 || plan.dtype == XM_BF16;
    }
    __device__ W &held(int slot) const {
        return reinterpret_cast<W *>(held_rows)[slot * blockDim.x + threadIdx.x];
    }

    template <typename T> __device__ void fetch() const {
        constexpr int AT_ONCE = 8;
        const T *from =
            reinterpret_cast<const T *>(plan.data[SOURCE]) + offset.at[SOURCE] + member * plan.stride[SOURCE];
        int64_t step = members * plan.stride[SOURCE];
#pragma unroll 1
        for (int first = 0; first < held_count; first += AT_ONCE) {
            T loaded[AT_ONCE];
            for (int i = 0; i < AT_ONCE; i++, from += step)
                if (first + i < held_count)
                    loaded[i] = __ldca(from);
            for (int i = 0; i < AT_ONCE; i++)
                if (first + i < held_count)
                    held(first + i) = widen(plan.dtype, loaded[i]);
        }
    }

    template <typename Visit> __device__ void each(Visit visit) const {
        int64_t column = member;
#pragma unroll 1
        for (int slot = 0; column < length; column += members)
            visit(column, slot < held_count ? held(slot++) : at(SOURCE, column));
    }
};

#endif
