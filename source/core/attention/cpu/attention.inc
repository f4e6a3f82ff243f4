/* Both passes in the type Real. attention.c includes them once for each, and NAMED tells the copies apart. */

/* The tile's first row in an operand. */
static Real *NAMED(rows)(const Tile *tile, int operand) {
    int row = has_row_per_key(operand) ? tile->key : tile->query;
    return (Real *)tile->heads->operand[operand].data + row_offset(tile->heads, operand, tile->head, row);
}

static void NAMED(clear)(const Tile *tile, int operand, int rows) {
    Real *row = NAMED(rows)(tile, operand);
    for (int64_t i = 0; i < rows; i++)
        memset(row + i * lead(tile, operand), 0, (size_t)tile->heads->width * sizeof *row);
}

/* The product of each key's row in one operand with each query's in another. */
static void NAMED(compare)(const Tile *tile, Real *products, Real scale, int of_keys, int of_queries) {
    GEMM(CblasRowMajor, CblasNoTrans, CblasTrans, tile->keys, tile->queries, tile->heads->width, scale,
         NAMED(rows)(tile, of_keys), lead(tile, of_keys), NAMED(rows)(tile, of_queries),
         lead(tile, of_queries), 0, products, TILE);
}

/* Adds to each row of one operand the other side's rows in another, by these weights. */
static void NAMED(gather)(const Tile *tile, int to, const Real *weights, int from) {
    bool to_keys = has_row_per_key(to);
    GEMM(CblasRowMajor, to_keys ? CblasNoTrans : CblasTrans, CblasNoTrans,
         to_keys ? tile->keys : tile->queries, tile->heads->width, to_keys ? tile->queries : tile->keys, 1,
         weights, TILE, NAMED(rows)(tile, from), lead(tile, from), 1, NAMED(rows)(tile, to), lead(tile, to));
}

/* The vector forms of exp are slow where they underflow, as they would for every hidden key. */
static inline Real NAMED(weight)(Real exponent) {
    Real weight = MATH(exp)(exponent < LEAST_EXPONENT ? 0 : exponent);
    return exponent < LEAST_EXPONENT ? 0 : weight;
}

static void NAMED(score)(const Tile *tile, Real *scores) {
    NAMED(compare)(tile, scores, (Real)tile->heads->scale, K, Q);
    for (int key = 0; key < tile->keys; key++)
        for (int i = 0, blind = blind_queries(tile, key); i < blind; i++)
            scores[key * TILE + i] = -INFINITY;
}

/* ---- forward ---- */

/* For each query, over the keys so far: the greatest score, and the total of exp(score - most). */
typedef struct {
    Real most[TILE], total[TILE];
} NAMED(Tally);

/* Turns scores into weights on the scale of the new greatest, and brings earlier sums to that scale. */
VECTORIZED static void NAMED(weigh)(const Tile *tile, Real *restrict scores, NAMED(Tally) *restrict tally) {
    int queries = tile->queries;
    Real fade[TILE];
    memcpy(fade, tally->most, sizeof fade);
    for (int key = 0; key < tile->keys; key++)
        for (int i = 0; i < queries; i++)
            tally->most[i] =
                scores[key * TILE + i] > tally->most[i] ? scores[key * TILE + i] : tally->most[i];
    for (int i = 0; i < queries; i++) {
        fade[i] = NAMED(weight)(fade[i] - tally->most[i]);
        tally->total[i] *= fade[i];
    }
    for (int64_t key = 0; key < tile->keys; key++) {
        Real *row = &scores[key * TILE];
        for (int i = 0; i < queries; i++) {
            row[i] = NAMED(weight)(row[i] - tally->most[i]);
            tally->total[i] += row[i];
        }
    }
    Real *result = NAMED(rows)(tile, ATTENDED);
    for (int64_t i = 0; i < queries; i++)
        for (int j = 0, width = fade[i] == 1 ? 0 : tile->heads->width; j < width; j++)
            result[i * lead(tile, ATTENDED) + j] *= fade[i];
}

static void NAMED(attend)(Tile *tile) {
    _Alignas(64) Real scores[TILE * TILE];
    NAMED(Tally) tally = {{0}};
    for (int i = 0; i < TILE; i++)
        tally.most[i] = MATH(nextafter)(-INFINITY, 0);
    NAMED(clear)(tile, ATTENDED, tile->queries);
    while (next_keys(tile)) {
        NAMED(score)(tile, scores);
        NAMED(weigh)(tile, scores, &tally);
        NAMED(gather)(tile, ATTENDED, scores, V);
    }
    Real *result = NAMED(rows)(tile, ATTENDED);
    Real *log_sums = NAMED(rows)(tile, LOG_SUMS);
    for (int64_t i = 0; i < tile->queries; i++) {
        Real total = tally.total[i] == 0 ? 1 : tally.total[i];
        log_sums[i] = tally.most[i] + MATH(log)(total);
        for (int j = 0; j < tile->heads->width; j++)
            result[i * lead(tile, ATTENDED) + j] /= total;
    }
}

/* ---- backward ---- */

static void NAMED(find_means)(const Tile *tile) {
    const Real *result = NAMED(rows)(tile, ATTENDED);
    const Real *d_result = NAMED(rows)(tile, D_ATTENDED);
    Real *means = NAMED(rows)(tile, MEANS);
    for (int64_t i = 0; i < tile->queries; i++) {
        Real sum = 0;
        for (int j = 0; j < tile->heads->width; j++)
            sum += result[i * lead(tile, ATTENDED) + j] * d_result[i * lead(tile, D_ATTENDED) + j];
        means[i] = sum;
    }
}

/* Turns scores into weights, and the weights' gradients into those of the products q k'. */
VECTORIZED static void NAMED(weigh_again)(const Tile *tile, Real *restrict scores, Real *restrict slopes) {
    const Real *log_sums = NAMED(rows)(tile, LOG_SUMS);
    const Real *means = NAMED(rows)(tile, MEANS);
    Real scale = (Real)tile->heads->scale;
    for (int key = 0, queries = tile->queries; key < tile->keys; key++) {
        for (int i = 0; i < queries; i++) {
            int at = key * TILE + i;
            scores[at] = NAMED(weight)(scores[at] - log_sums[i]);
            slopes[at] = scores[at] * (slopes[at] - means[i]) * scale;
        }
    }
}

static void NAMED(differentiate)(const Heads *heads, Head head) {
    _Alignas(64) Real scores[TILE * TILE];
    _Alignas(64) Real slopes[TILE * TILE];
    Tile tile = first_tile(heads, head, 0);
    NAMED(clear)(&tile, D_K, heads->keys);
    NAMED(clear)(&tile, D_V, heads->keys);
    for (int query = 0; query < heads->queries; query += TILE) {
        tile = first_tile(heads, head, query);
        NAMED(find_means)(&tile);
        NAMED(clear)(&tile, D_Q, tile.queries);
        while (next_keys(&tile)) {
            NAMED(score)(&tile, scores);
            NAMED(compare)(&tile, slopes, 1, V, D_ATTENDED);
            NAMED(weigh_again)(&tile, scores, slopes);
            NAMED(gather)(&tile, D_V, scores, D_ATTENDED);
            NAMED(gather)(&tile, D_K, slopes, Q);
            NAMED(gather)(&tile, D_Q, slopes, K);
        }
    }
}

#undef Real
#undef NAMED
#undef MATH
#undef GEMM
#undef LEAST_EXPONENT
