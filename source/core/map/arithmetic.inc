/* The arithmetic of the element-wise operations, for one wide type. */
// clang-format off

/* One of an operation's numbers. */
PORTABLE Wide WIDE(number)(double value) {
    Wide number;
    narrow_f64(WIDE(DTYPE), &number, 0, value);
    return number;
}

FORMULA(constant, p)
FORMULA(copy, a)
FORMULA(real_part, a) /* a real result keeps no more of it */

#ifndef Part /* ---- integers and floats ---- */

#ifdef Unsigned
#define WRAP(a, operator, b) (Wide)((Unsigned)(a) operator (Unsigned)(b))
#else
#define WRAP(a, operator, b) ((a) operator (b))
#endif

/* As a function, it may be asked of an unsigned number and 0. */
PORTABLE bool WIDE(below)(Wide a, Wide b) {
    return a < b;
}

FORMULA(square, WRAP(a, *, a))
FORMULA(conjugate, a)
FORMULA(imaginary_part, 0)
FORMULA(scale, WRAP(a, *, p))
FORMULA(affine, WRAP(WRAP(a, *, p), +, q))
FORMULA(add, WRAP(a, +, b))
FORMULA(subtract, WRAP(a, -, b))
FORMULA(multiply, WRAP(a, *, b))
FORMULA(add_scaled, WRAP(a, +, WRAP(b, *, p)))
FORMULA(clip, a < p ? p : a > q ? q : a)
FORMULA(sign, a > 0 ? 1 : WIDE(below)(a, 0) ? (Wide)-1 : a)
FORMULA(equal, a == b)
FORMULA(not_equal, a != b)
FORMULA(less, a < b)
FORMULA(less_equal, a <= b)
FORMULA(greater, a > b)
FORMULA(greater_equal, a >= b)
FORMULA(logical_not, a == 0)
FORMULA(logical_and, a != 0 && b != 0)
FORMULA(logical_or, a != 0 || b != 0)
FORMULA(mask, b != 0 ? a : p)
FORMULA(where, a != 0 ? b : c)

/* Whether a division that cut its quotient off towards 0, and left `rest`, has to go one further down. */
PORTABLE bool WIDE(cut_upwards)(Wide rest, Wide divisor) {
    return rest != 0 && WIDE(below)(rest, 0) != WIDE(below)(divisor, 0);
}

#ifdef Unsigned /* ---- integers ---- */

/* The least integer over -1 would trap. */
PORTABLE bool WIDE(is_minus_one)(Wide a) {
    return WIDE(below)(a, 0) && a + 1 == 0;
}

FORMULA(negate, WRAP(0, -, a))
FORMULA(abs, WIDE(below)(a, 0) ? WRAP(0, -, a) : a)
FORMULA(maximum, a > b ? a : b)
FORMULA(minimum, a < b ? a : b)
LONG_FORMULA(floor_divide,
             b == 0 ? 0 : WIDE(is_minus_one)(b) ? WRAP(0, -, a) : a / b - WIDE(cut_upwards)(a % b, b))
LONG_FORMULA(remainder, b == 0 || WIDE(is_minus_one)(b) ? 0 : a % b + (WIDE(cut_upwards)(a % b, b) ? b : 0))
LONG_FORMULA(truncated_divide, b == 0 ? 0 : WIDE(is_minus_one)(b) ? WRAP(0, -, a) : a / b)
LONG_FORMULA(fmod, b == 0 || WIDE(is_minus_one)(b) ? 0 : a % b)

#else /* ---- floats ---- */

/* The floor of a rounded a / b can be one too high, so the exact remainder is taken off first. */
PORTABLE Wide WIDE(floor_quotient)(Wide a, Wide b) {
    Wide rest = MATH(fmod)(a, b);
    Wide whole = MATH(rint)((a - rest) / b) - (Wide)WIDE(cut_upwards)(rest, b);
    return b == 0 ? a / b : MATH(copysign)(whole, a / b);
}

PORTABLE Wide WIDE(floor_remainder)(Wide a, Wide b) {
    Wide rest = MATH(fmod)(a, b);
    return WIDE(cut_upwards)(rest, b) ? rest + b : MATH(copysign)(rest, b);
}

FORMULA(negate, -a)
FORMULA(abs, MATH(fabs)(a))
FORMULA(maximum, a > b || isnan(a) ? a : b)
FORMULA(minimum, a < b || isnan(a) ? a : b)
LONG_FORMULA(floor_divide, WIDE(floor_quotient)(a, b))
LONG_FORMULA(remainder, WIDE(floor_remainder)(a, b))
LONG_FORMULA(truncated_divide, MATH(rint)((a - MATH(fmod)(a, b)) / b))
LONG_FORMULA(fmod, MATH(fmod)(a, b))
FORMULA(divide, a / b)
FORMULA(reciprocal, 1 / a)
FORMULA(is_nan, isnan(a) ? (Wide)1 : 0)
FORMULA(is_finite, MATH(fabs)(a) < INFINITY)
LONG_FORMULA(power, MATH(pow)(a, b))
FORMULA(sqrt, MATH(sqrt)(a))
FORMULA(rsqrt, 1 / MATH(sqrt)(a))
FORMULA(exp, MATH(exp)(a))
FORMULA(expm1, MATH(expm1)(a))
FORMULA(log, MATH(log)(a))
FORMULA(log1p, MATH(log1p)(a))
LONG_FORMULA(sin, MATH(sin)(a))
LONG_FORMULA(cos, MATH(cos)(a))
LONG_FORMULA(tan, MATH(tan)(a))
FORMULA(erf, MATH(erf)(a))
FORMULA(floor, MATH(floor)(a))
FORMULA(ceil, MATH(ceil)(a))
FORMULA(round, MATH(rint)(a))

/* With the exact forms, a GPU would compute longer than it takes to fetch 16-bit numbers. The quick ones are
 * off by as much as a few roundings of x would make it. */
PORTABLE Wide WIDE(logistic)(Wide x) {
#ifdef __CUDA_ARCH__
    if (sizeof x == sizeof(float))
        return __fdividef(1, 1 + __expf((float)-x));
#endif
    return 1 / (1 + MATH(exp)(-x));
}

/* gelu_tanh is x (1 + tanh(u)) / 2, which is x logistic(2 u). This gives 2 u if the factor of its cubic term
 * is 1, and x times the slope of 2 u if it is 3. */
PORTABLE Wide WIDE(gelu_cubic)(Wide x, Wide factor) {
    return (Wide)(M_2_SQRTPI * M_SQRT2) * x * (1 + factor * (Wide)0.044715 * x * x);
}

FORMULA(relu, a <= 0 ? 0 : a)
FORMULA(leaky_relu, a < 0 ? a * p : a)
FORMULA(sigmoid, 1 / (1 + MATH(exp)(-a)))
FORMULA(tanh, MATH(tanh)(a))
FORMULA(gelu, a / 2 * (1 + MATH(erf)(a * (Wide)M_SQRT1_2)))
FORMULA(gelu_tanh, a * WIDE(logistic)(WIDE(gelu_cubic)(a, 1)))
FORMULA(silu, a / (1 + MATH(exp)(-a)))
FORMULA(gated_silu, a * WIDE(logistic)(a) * b)
FORMULA(softplus, (a > 0 ? a : 0) + MATH(log1p)(MATH(exp)(-MATH(fabs)(a))))

/* Their gradients: a is that of the result, and b the result itself for relu, sigmoid and tanh, or else x. */

/* The slope of x * logistic(u), where `x_du` is x times the slope of u. */
PORTABLE Wide WIDE(gated_slope)(Wide u, Wide x_du) {
    Wide gate = WIDE(logistic)(u);
    Wide bend = gate * (1 - gate);
    return bend == 0 ? gate : gate + x_du * bend;
}

PORTABLE Wide WIDE(gelu_slope)(Wide x) {
    Wide density = (Wide)(M_2_SQRTPI * M_SQRT1_2 / 2) * MATH(exp)(-x * x / 2);
    return (1 + MATH(erf)(x * (Wide)M_SQRT1_2)) / 2 + (density == 0 ? 0 : x * density);
}

FORMULA(relu_backward, b <= 0 ? 0 : a)
FORMULA(leaky_relu_backward, b <= 0 ? a * p : a)
FORMULA(sigmoid_backward, a * b * (1 - b))
FORMULA(tanh_backward, a * (1 - b * b))
LONG_FORMULA(gelu_backward, a * WIDE(gelu_slope)(b))
FORMULA(gelu_tanh_backward, a * WIDE(gated_slope)(WIDE(gelu_cubic)(b, 1), WIDE(gelu_cubic)(b, 3)))
FORMULA(silu_backward, a * WIDE(gated_slope)(b, b))
LONG_FORMULA(softplus_backward, a * WIDE(logistic)(b))
FORMULA(gated_silu_backward, a * WIDE(gated_slope)(b, b) * c) /* of the gate b, which gates c */

#endif
#undef WRAP

#else /* ---- complex numbers ---- */

#define COMPLEX WIDE(complex_of)
#define TRUTH(condition) COMPLEX((condition) ? 1 : 0, 0)
#define IS_TRUE(a) ((a).re != 0 || (a).im != 0)

/* Smith's method (1962), which squares nothing. A power of two, which cancels, keeps its sums from
 * overflowing and from losing the digits of subnormal numbers. */
PORTABLE Wide WIDE(quotient)(Wide a, Wide b) {
    if (MATH(fabs)(b.re) < MATH(fabs)(b.im)) {
        a = COMPLEX(a.im, -a.re);
        b = COMPLEX(b.im, -b.re);
    }
    Part ratio = b.im == 0 ? 0 : b.im / b.re;
    Part size = MATH(fabs)(a.re) + MATH(fabs)(a.im) + MATH(fabs)(b.re);
    Part unit = size < (Part)0x1p60 ? (Part)0x1p60 : MATH(fabs)(b.re) > (Part)0x1p-60 ? (Part)0.5 : 1;
    a = COMPLEX(a.re * unit, a.im * unit);
    Part divisor = b.re * unit + b.im * unit * ratio;
    return COMPLEX((a.re + UNFUSED(a.im * ratio)) / divisor, (a.im - UNFUSED(a.re * ratio)) / divisor);
}

/* A radius that could overflow is taken as two factors, since a part may still be in range. */
PORTABLE Wide WIDE(exponential)(Wide a) {
    bool is_vast = a.re > (Part)(sizeof a.re == sizeof(float) ? 88 : 709);
    Part radius = MATH(exp)(is_vast ? a.re / 2 : a.re);
    Part more = is_vast ? radius : 1;
    return COMPLEX(radius * MATH(cos)(a.im) * more,
                   a.im == 0 || radius == 0 ? 0 : radius * MATH(sin)(a.im) * more);
}

FORMULA(negate, COMPLEX(-a.re, -a.im))
FORMULA(square, COMPLEX(a.re * a.re - a.im * a.im, 2 * a.re * a.im))
FORMULA(abs, COMPLEX(MATH(hypot)(a.re, a.im), 0))
FORMULA(conjugate, COMPLEX(a.re, -a.im))
FORMULA(imaginary_part, COMPLEX(a.im, 0))
FORMULA(scale, COMPLEX(a.re * p.re, a.im * p.re))
FORMULA(affine, COMPLEX(a.re * p.re + q.re, a.im * p.re))
FORMULA(add, COMPLEX(a.re + b.re, a.im + b.im))
FORMULA(subtract, COMPLEX(a.re - b.re, a.im - b.im))
FORMULA(multiply, COMPLEX(UNFUSED(a.re * b.re) - UNFUSED(a.im * b.im), UNFUSED(a.re * b.im) + UNFUSED(a.im * b.re)))
FORMULA(add_scaled, COMPLEX(a.re + b.re * p.re, a.im + b.im * p.re))
LONG_FORMULA(divide, WIDE(quotient)(a, b))
LONG_FORMULA(reciprocal, WIDE(quotient)(COMPLEX(1, 0), a))
LONG_FORMULA(exp, WIDE(exponential)(a))
FORMULA(is_nan, TRUTH(isnan(a.re) || isnan(a.im)))
FORMULA(is_finite, TRUTH(isfinite(a.re) && isfinite(a.im)))
FORMULA(equal, TRUTH(a.re == b.re && a.im == b.im))
FORMULA(not_equal, TRUTH(a.re != b.re || a.im != b.im))
FORMULA(logical_not, TRUTH(!IS_TRUE(a)))
FORMULA(logical_and, TRUTH(IS_TRUE(a) && IS_TRUE(b)))
FORMULA(logical_or, TRUTH(IS_TRUE(a) || IS_TRUE(b)))
FORMULA(mask, IS_TRUE(b) ? a : p)
FORMULA(where, IS_TRUE(a) ? b : c)

#undef COMPLEX
#undef TRUTH
#undef IS_TRUE

#endif
