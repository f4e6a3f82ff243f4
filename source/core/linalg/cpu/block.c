/* A block takes its terms a stretch at a time. It packs that stretch of the right factor into panels, which
 * stay in the second cache, and passes strips of the left factor over them, each of which stays in the first.
 */
#include "core/linalg/cpu/block.h"

#include "core/cpu/convert.h"
#include "core/cpu/scratch.h"
#include "core/cpu/vector.h"

enum { MOST_HEIGHT = 768, MOST_PANELS = 18, MOST_SUMS = 1 << 18 };

/* A short block makes little use of its panels, so it takes them in longer lines, which memory gives faster.
 */
enum { SHORT_HEIGHT = 64, SHORT_DEPTH = 48, SHORT_PANELS = 72 };

/* Of a transposed left factor, of which a single strip would use only parts of cache lines. */
enum { ROWS_TURNED_AT_ONCE = 3 * MOST_STRIP_ROWS };

/* Of a product with few rows. */
enum { FEW_ROWS_WIDTH = 4096, FEW_ROWS_TERMS = 8192 };

enum { TURNED_LEAD = MOST_HEIGHT + MOST_LANES };

typedef struct {
    float panels[MOST_PANELS * (MOST_DEPTH + 1) * MOST_LANES];
    float strips[ROWS_TURNED_AT_ONCE * STRIP_LEAD];
    float turned[MOST_LANES * TURNED_LEAD]; /* lines on their way through a transposition */
    float addends[FEW_ROWS_WIDTH];
    float sums[MOST_SUMS];
} Scratch;

_Static_assert(sizeof(Scratch) <= THREAD_SCRATCH_BYTES, "the blocks fit");

typedef struct {
    const HostProduct *of;
    const Microkernels *kernels;
    Span rows, columns;
    int64_t stretch;
    Scratch *scratch;
    Sums sums;
} Block;

/* ---- sizes ---- */

static bool is_short(const HostProduct *product) {
    return product->rows <= SHORT_HEIGHT && !lies_along_terms(&product->right);
}

BlockSize largest_block(const HostProduct *product, const Microkernels *kernels) {
    if (has_few_rows(product))
        return (BlockSize){FEW_ROWS, FEW_ROWS_WIDTH};
    return (BlockSize){MOST_HEIGHT,
                       (is_short(product) ? SHORT_PANELS : MOST_PANELS) * (int64_t)kernels->lanes};
}

/* The stretches are about equal. They decide the order of the sums, so they follow from the whole product. */
static int64_t stretch_of(const HostProduct *product, const Microkernels *kernels) {
    if (has_few_rows(product))
        return FEW_ROWS_TERMS;
    int64_t in_a_word = kernels->terms_in_word;
    int64_t stretches =
        divided_up(product->terms, (is_short(product) ? SHORT_DEPTH : MOST_DEPTH) * in_a_word);
    return rounded_up(divided_up(product->terms, stretches), kernels->lanes * in_a_word);
}

/* ---- parts of matrices ---- */

static int64_t element_bytes(const StridedMatrix *matrix) {
    return matrix->dtype == XM_F32 ? 4 : 2;
}

static char *element_at(const StridedMatrix *matrix, int64_t row, int64_t column) {
    return matrix->data + (row * matrix->row_step + column * matrix->column_step) * element_bytes(matrix);
}

static Lines lines_of(const StridedMatrix *factor, Span rows, Span terms) {
    const char *data = element_at(factor, rows.first, terms.first);
    int64_t bytes = element_bytes(factor);
    if (lies_along_terms(factor))
        return (Lines){data, rows.count, terms.count, factor->row_step * bytes, factor->dtype, true};
    return (Lines){data, terms.count, rows.count, factor->column_step * bytes, factor->dtype, false};
}

static Prefetch prefetch_of(const StridedMatrix *factor, Span rows, Span terms) {
    Lines lines = lines_of(factor, rows, terms);
    return (Prefetch){lines.data, 0, lines.length * element_bytes(factor), lines.lead,
                      lines.length ? lines.count : 0};
}

/* ---- summing ---- */

/* The grid is to have its lines along the terms, or across them. */
static void pack(const Block *block, Grid to, bool along_terms, Lines from) {
    const Microkernels *kernels = block->kernels;
    if (from.along_terms == along_terms) {
        kernels->pack(to, &from);
        return;
    }
    int64_t lanes = kernels->lanes;
    int64_t words = from.along_terms ? divided_up(from.length, kernels->terms_in_word) : from.length;
    int64_t lines_at_once = from.along_terms ? lanes : lanes * kernels->terms_in_word;
    float *turned = block->scratch->turned;
    for (int64_t line = 0; line < from.count; line += lines_at_once, to.words += to.vector_step) {
        Lines some = from;
        some.data += line * from.lead;
        some.count = lesser(lines_at_once, from.count - line);
        kernels->pack((Grid){turned, TURNED_LEAD, lanes}, &some);
        for (int64_t word = 0; word < words; word += lanes)
            kernels->transpose(to.words + word * to.line_step, to.line_step, turned + word, TURNED_LEAD);
    }
}

static void add_stretch(const Block *block, Span terms) {
    const Microkernels *kernels = block->kernels;
    Scratch *scratch = block->scratch;
    Span next_terms = span_within(terms.first + terms.count, block->stretch, block->of->terms);
    int64_t depth = divided_up(terms.count, kernels->terms_in_word);
    StripProduct product = {
        .panels = scratch->panels,
        .panel_count = divided_up(block->columns.count, kernels->lanes),
        .panel_step = (rounded_up(depth, kernels->lanes) + 1) * kernels->lanes,
        .depth = depth,
        .sums = block->sums,
        .adds = terms.first > 0,
        .next_panels = prefetch_of(&block->of->right, block->columns, next_terms),
    };
    pack(block, (Grid){scratch->panels, kernels->lanes, product.panel_step}, false,
         lines_of(&block->of->right, block->columns, terms));

    const StridedMatrix *left = &block->of->left;
    const int64_t at_once = lies_along_terms(left) ? kernels->strip_rows : ROWS_TURNED_AT_ONCE;
    const int64_t end = block->rows.first + block->rows.count;
    const Span top = span_within(block->rows.first, at_once, end);
    for (Span rows = top, next; rows.count > 0; rows = next) {
        next = span_within(rows.first + rows.count, at_once, end);
        pack(block, (Grid){scratch->strips, STRIP_LEAD, kernels->lanes}, true, lines_of(left, rows, terms));
        product.next_strips =
            next.count > 0 ? prefetch_of(left, next, terms) : prefetch_of(left, top, next_terms);
        for (int64_t row = 0; row < rows.count; row += kernels->strip_rows) {
            product.strip = scratch->strips + row * STRIP_LEAD;
            product.rows = lesser(kernels->strip_rows, rows.count - row);
            kernels->multiply(&product);
            product.sums.at += kernels->strip_rows * product.sums.lead;
        }
    }
}

static void add_stretch_of_few_rows(const Block *block, Span terms) {
    const StridedMatrix *left = &block->of->left;
    FewRows rows = {block->scratch->panels, block->rows.count, FEW_ROWS_TERMS + MOST_LANES};
    for (int64_t row = 0; row < rows.count; row++) {
        float *wide = block->scratch->panels + row * rows.lead;
        widen_array(XM_F32, wide, left->dtype, element_at(left, row, terms.first), left->column_step,
                    terms.count);
        memset(wide + terms.count, 0, MOST_LANES * sizeof *wide);
        if (terms.first == 0)
            memset(block->sums.at + row * block->sums.lead, 0, (size_t)block->sums.lead * sizeof(float));
    }
    Lines right = lines_of(&block->of->right, block->columns, terms);
    block->kernels->multiply_few(block->sums, rows, &right);
}

/* ---- storing ---- */

/* Any two of the arrays are the same, or apart. */
static inline void combine(const HostProduct *product, float *to, const float *sums, const float *addends,
                           int64_t count) {
    const float alpha = product->alpha;
    const float beta = product->beta;
    INDEPENDENT_TURNS
    for (int64_t i = 0; i < count; i++)
        to[i] = beta == 0 ? alpha * sums[i] : alpha * sums[i] + beta * addends[i];
}

static bool has_rows_of_floats(const StridedMatrix *matrix) {
    return matrix->dtype == XM_F32 && matrix->column_step == 1;
}

/* It may overwrite the sums. */
VECTORIZED static void store(const Block *block) {
    const HostProduct *product = block->of;
    const StridedMatrix *result = &product->result;
    const StridedMatrix *addend = &product->addend;
    const Span columns = block->columns;
    for (int64_t row = 0; row < block->rows.count; row++) {
        float *sums = block->sums.at + row * block->sums.lead;
        void *to = element_at(result, block->rows.first + row, columns.first);
        const void *addends = element_at(addend, block->rows.first + row, columns.first);
        if (product->beta != 0 && !has_rows_of_floats(addend)) {
            widen_array(XM_F32, block->scratch->addends, addend->dtype, addends, addend->column_step,
                        columns.count);
            addends = block->scratch->addends;
        }
        if (has_rows_of_floats(result) || product->alpha != 1 || product->beta != 0)
            combine(product, has_rows_of_floats(result) ? to : sums, sums, addends, columns.count);
        if (!has_rows_of_floats(result))
            narrow_array(result->dtype, to, result->column_step, XM_F32, sums, columns.count);
    }
}

/* Turns the sums, a vector's width at a time, so that a transposed result is written along its memory. */
static void store_turned(const Block *block) {
    const Microkernels *kernels = block->kernels;
    HostProduct product = *block->of;
    product.result = strided_transposed(product.result);
    product.addend = strided_transposed(product.addend);
    Block turned = *block;
    turned.of = &product;
    turned.columns = block->rows;
    turned.sums = (Sums){block->scratch->turned, TURNED_LEAD};
    for (int64_t column = 0; column < block->columns.count; column += kernels->lanes) {
        for (int64_t row = 0; row < block->rows.count; row += kernels->lanes)
            kernels->transpose(turned.sums.at + row, TURNED_LEAD,
                               block->sums.at + row * block->sums.lead + column, block->sums.lead);
        turned.rows =
            (Span){block->columns.first + column, lesser(kernels->lanes, block->columns.count - column)};
        store(&turned);
    }
}

void multiply_block(const HostProduct *product, const Microkernels *kernels, Span rows, Span columns) {
    Scratch *scratch = thread_scratch();
    const Sums sums = {scratch->sums, rounded_up(columns.count, MOST_LANES) + MOST_LANES};
    const Block block = {product, kernels, rows, columns, stretch_of(product, kernels), scratch, sums};
    for (int64_t term = 0; term < product->terms; term += block.stretch) {
        Span terms = span_within(term, block.stretch, product->terms);
        (has_few_rows(product) ? add_stretch_of_few_rows : add_stretch)(&block, terms);
    }
    (product->result.column_step == 1 || has_few_rows(product) ? store : store_turned)(&block);
}
