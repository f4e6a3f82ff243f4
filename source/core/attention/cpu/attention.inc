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

/* Whether any query of the tile sees any of its keys. */
static bool NAMED(fetch_bias)(const Tile *tile) {
    Real *bias = tile->bias;
    bool any_is_seen = false;
    for (int i = 0; i < tile->queries; i++) {
        int64_t row = row_offset(tile->heads, MASK, tile->head, tile->query + i);
        for (int key = 0; key < tile->keys; key++) {
            bias[key * TILE + i] = NAMED(bias)(tile->heads, row, tile->key + key);
            any_is_seen |= bias[key * TILE + i] != -INFINITY;
        }
    }
    return any_is_seen;
}

/* As next_keys, but it passes over those that the mask hides from all. */
static bool NAMED(next_seen)(Tile *tile, int end) {
    while (next_keys(tile, end))
        if (!has_mask(tile->heads) || NAMED(fetch_bias)(tile))
            return true;
    return false;
}

/* The product of each key's row in one operand with each query's in another. */
static void NAMED(compare)(const Tile *tile, Real *products, Real scale, int of_keys, int of_queries) {
    GEMM(CblasRowMajor, CblasNoTrans, CblasTrans, tile->keys, tile->queries, tile->heads->width, scale,
         NAMED(rows)(tile, of_keys), lead(tile, of_keys), NAMED(rows)(tile, of_queries),
         lead(tile, of_queries), 0, products, TILE);
}

VECTORIZED static bool NAMED(is_finite)(const Tile *tile, int operand) {
    const Real *row = NAMED(rows)(tile, operand);
    int rows = has_row_per_key(operand) ? tile->keys : tile->queries;
    int others = 0;
    for (int i = 0; i < rows; i++, row += lead(tile, operand))
        for (int j = 0; j < tile->heads->width; j++)
            others |= !(MATH(fabs)(row[j]) < INFINITY);
    return !others;
}

/* As `gather`, but it reads no weight of a hidden key. */
static void NAMED(gather_seen)(const Tile *tile, int to, const Real *weights, int from) {
    const Real *bias = has_mask(tile->heads) ? tile->bias : NULL;
    bool to_keys = has_row_per_key(to);
    for (int64_t key = 0; key < tile->keys; key++) {
        int blind = blind_queries(tile, (int)key);
        for (int64_t i = blind > 0 ? blind : 0; i < tile->queries; i++) {
            if (bias && bias[key * TILE + i] == -INFINITY)
                continue;
            Real *sums = NAMED(rows)(tile, to) + (to_keys ? key : i) * lead(tile, to);
            const Real *terms = NAMED(rows)(tile, from) + (to_keys ? i : key) * lead(tile, from);
            for (int j = 0; j < tile->heads->width; j++)
                sums[j] += weights[key * TILE + i] * terms[j];
        }
    }
}

/* Adds to each row of one operand the other side's rows in another, by these weights. A hidden key has the
 * weight 0, which hides only what is finite. */
static void NAMED(gather)(const Tile *tile, int to, const Real *weights, int from) {
    bool may_hide = has_mask(tile->heads) || blind_queries(tile, tile->keys - 1) > 0;
    if (may_hide && !NAMED(is_finite)(tile, from)) {
        NAMED(gather_seen)(tile, to, weights, from);
        return;
    }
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

/* Gives a value to each pair of a query and a key that it does not see. */
VECTORIZED static void NAMED(hide)(const Tile *tile, Real *restrict pairs, Real value) {
    const Real *bias = tile->bias;
    for (int key = 0, queries = tile->queries; has_mask(tile->heads) && key < tile->keys; key++)
        for (int i = 0; i < queries; i++)
            pairs[key * TILE + i] = bias[key * TILE + i] == -INFINITY ? value : pairs[key * TILE + i];
    for (int key = tile->keys - 1; key >= 0 && blind_queries(tile, key) > 0; key--)
        for (int i = 0, blind = blind_queries(tile, key); i < blind; i++)
            pairs[key * TILE + i] = value;
}

/* Of all pairs, hidden or not. */
VECTORIZED static void NAMED(score)(const Tile *tile, Real *restrict scores) {
    const Real *bias = tile->bias;
    NAMED(compare)(tile, scores, (Real)tile->heads->scale, K, Q);
    for (int key = 0, queries = tile->queries; has_mask(tile->heads) && key < tile->keys; key++)
        for (int i = 0; i < queries; i++)
            scores[key * TILE + i] += bias[key * TILE + i];
}

/* The weights, from the log sums: each query's greatest score, and the logarithm of its total. */
VECTORIZED static void NAMED(weigh_again)(const Tile *tile, Real *restrict weights) {
    const Real *most = NAMED(rows)(tile, LOG_SUMS);
    const Real *log_totals = most + tile->heads->queries;
    NAMED(score)(tile, weights);
    for (int key = 0, queries = tile->queries; key < tile->keys; key++)
        for (int i = 0; i < queries; i++)
            weights[key * TILE + i] = NAMED(weight)(weights[key * TILE + i] - most[i] - log_totals[i]);
    NAMED(hide)(tile, weights, 0);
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

/* For a tile of queries. */
static void NAMED(attend)(const Heads *heads, Head head, int query) {
    _Alignas(64) Real scores[TILE * TILE];
    _Alignas(64) Real bias[TILE * TILE];
    Tile tile = tile_at(heads, head, query, 0, bias);
    NAMED(Tally) tally = {{0}};
    for (int i = 0; i < TILE; i++)
        tally.most[i] = MATH(nextafter)(-INFINITY, 0);
    NAMED(clear)(&tile, ATTENDED, tile.queries);
    while (NAMED(next_seen)(&tile, heads->keys)) {
        NAMED(score)(&tile, scores);
        NAMED(hide)(&tile, scores, -INFINITY);
        NAMED(weigh)(&tile, scores, &tally);
        NAMED(gather)(&tile, ATTENDED, scores, V);
    }
    Real *result = NAMED(rows)(&tile, ATTENDED);
    Real *log_sums = NAMED(rows)(&tile, LOG_SUMS);
    for (int64_t i = 0; i < tile.queries; i++) {
        Real total = tally.total[i] == 0 && may_be_blind(heads, head, query + (int)i) ? 1 : tally.total[i];
        log_sums[i] = tally.most[i];
        log_sums[heads->queries + i] = MATH(log)(total);
        for (int j = 0; j < heads->width; j++)
            result[i * lead(&tile, ATTENDED) + j] /= total;
    }
    if (NAMED(is_finite)(&tile, ATTENDED))
        return;

    /* Sums may have overflowed before the division, which they cannot under weights that add up to 1. */
    tile = tile_at(heads, head, query, 0, bias);
    NAMED(clear)(&tile, ATTENDED, tile.queries);
    while (NAMED(next_seen)(&tile, heads->keys)) {
        NAMED(weigh_again)(&tile, scores);
        NAMED(gather)(&tile, ATTENDED, scores, V);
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

/* The gradients of the scores, times `scale`. */
VECTORIZED static void NAMED(find_slopes)(const Tile *tile, const Real *weights, Real *restrict slopes,
                                          Real scale) {
    const Real *means = NAMED(rows)(tile, MEANS);
    NAMED(compare)(tile, slopes, 1, V, D_ATTENDED);
    for (int key = 0, queries = tile->queries; key < tile->keys; key++)
        for (int i = 0; i < queries; i++)
            slopes[key * TILE + i] = weights[key * TILE + i] * (slopes[key * TILE + i] - means[i]) * scale;
    NAMED(hide)(tile, slopes, 0);
}

/* For a tile of queries, and the keys from `key` to before `end`, to whose gradients it adds. */
static void NAMED(differentiate)(const Heads *heads, Head head, int query, int key, int end, Sides sides) {
    _Alignas(64) Real weights[TILE * TILE];
    _Alignas(64) Real slopes[TILE * TILE];
    _Alignas(64) Real bias[TILE * TILE];
    Tile tile = tile_at(heads, head, query, key, bias);
    if (sides & OF_QUERIES) {
        NAMED(find_means)(&tile);
        NAMED(clear)(&tile, D_Q, tile.queries);
    }
    while (NAMED(next_seen)(&tile, end)) {
        NAMED(weigh_again)(&tile, weights);
        NAMED(find_slopes)(&tile, weights, slopes, (Real)heads->scale);
        if (sides & OF_KEYS) {
            NAMED(gather)(&tile, D_V, weights, D_ATTENDED);
            NAMED(gather)(&tile, D_K, slopes, Q);
        }
        if (sides & OF_QUERIES)
            NAMED(gather)(&tile, D_Q, slopes, K);
    }
}

/* The same for all queries of the group that begins with this head. */
static void NAMED(differentiate_group)(const Heads *heads, Head head, int key, int end, Sides sides) {
    Tile tile = tile_at(heads, head, 0, key, NULL);
    NAMED(clear)(&tile, D_K, end - key);
    NAMED(clear)(&tile, D_V, end - key);
    for (int64_t after = head.index + heads->group; head.index < after; head.index++)
        for (int query = 0; query < heads->queries; query += TILE)
            NAMED(differentiate)(heads, head, query, key, end, sides);
}

/* For a tile's worth of keys, in one matrix of the bias. */
static void NAMED(differentiate_bias)(const Heads *heads, int64_t matrix, int first) {
    _Alignas(64) Real weights[TILE * TILE];
    _Alignas(64) Real slopes[TILE * TILE];
    _Alignas(64) Real bias[TILE * TILE];
    Sharers sharers = sharers_of_bias(heads);
    int keys = (int)lesser(keys_in_a_tile(heads), heads->keys - first);
    int64_t stride = heads->operand[D_MASK].row_stride;
    Real *sums = (Real *)heads->operand[D_MASK].data + first +
                 row_offset(heads, D_MASK, nth_sharer(heads, sharers, matrix, 0), 0);
    for (int query = 0; query < (sharers.sums_queries ? 1 : heads->queries); query++)
        memset(sums + query * stride, 0, (size_t)keys * sizeof *sums);

    for (int64_t n = 0; n < sharers.sequences * sharers.heads; n++) {
        for (int query = 0; query < heads->queries; query += TILE) {
            Tile tile = tile_at(heads, nth_sharer(heads, sharers, matrix, n), query, first, bias);
            if (!NAMED(next_seen)(&tile, first + keys))
                continue;
            NAMED(weigh_again)(&tile, weights);
            NAMED(find_slopes)(&tile, weights, slopes, 1);
            for (int i = 0; i < tile.queries; i++)
                for (int key = 0; key < tile.keys; key++)
                    sums[(query + i) * stride + key] += slopes[key * TILE + i];
        }
    }
}

#undef Real
#undef NAMED
#undef MATH
#undef GEMM
#undef LEAST_EXPONENT
