/* The arithmetic of the element-wise operations, which formula.h includes once for each wide type. */

FORMULA(add) {
    x[0] = x[1] + x[2];
}

#ifdef MATH

FORMULA(relu) {
    x[0] = x[1] <= 0 ? 0 : x[1];
}

FORMULA(tanh) {
    x[0] = MATH(tanh)(x[1]);
}

FORMULA(relu_backward) {
    x[0] = x[2] <= 0 ? 0 : x[1];
}

FORMULA(tanh_backward) {
    x[0] = x[1] * (1 - x[2] * x[2]);
}

/* An average that is fed zeros would stall among the subnormals, which many CPUs are very slow to multiply.
 */
PORTABLE Wide WIDE(running_average)(Wide average, Wide kept, Wide value, Wide taken) {
    Wide next = kept * average + taken * value;
    return MATH(fabs)(next) < LEAST_NORMAL ? 0 : next;
}

FORMULA(adamw) {
    Wide gradient = x[3];
    Wide mean = WIDE(running_average)(x[1], p[ADAMW_MEAN_KEPT], gradient, p[ADAMW_MEAN_TAKEN]);
    Wide square =
        WIDE(running_average)(x[2], p[ADAMW_SQUARE_KEPT], gradient * gradient, p[ADAMW_SQUARE_TAKEN]);
    Wide spread = MATH(sqrt)(square) * p[ADAMW_ROOT_SCALE] + p[ADAMW_EPSILON];
    x[0] = x[0] * p[ADAMW_SHRINK] - p[ADAMW_STEP_SIZE] * (mean / spread);
    x[1] = mean;
    x[2] = square;
}

#endif

#undef Wide
#undef WIDE
#undef MATH
#undef LEAST_NORMAL
