/* Includes the file that FOR_EACH_WIDE names, once for each wide type. It sees the type as Wide, names its
 * functions with WIDE, and tells the kinds apart by what else is defined:
 *
 * Unsigned  For integers: the type in which they wrap.
 * MATH      For floats and complex numbers: the function of math.h for their precision.
 * Part      For complex numbers: the type of their parts. */

#define WIDE(name) name##_i32
#define Wide int32_t
#define Unsigned uint32_t
#include "core/one_wide.inc"

#define WIDE(name) name##_i64
#define Wide int64_t
#define Unsigned uint64_t
#include "core/one_wide.inc"

#define WIDE(name) name##_u64
#define Wide uint64_t
#define Unsigned uint64_t
#include "core/one_wide.inc"

#define WIDE(name) name##_f32
#define Wide float
#define MATH(function) function##f
#include "core/one_wide.inc"

#define WIDE(name) name##_f64
#define Wide double
#define MATH(function) function
#include "core/one_wide.inc"

#define WIDE(name) name##_c64
#define Wide ComplexF32
#define Part float
#define MATH(function) function##f
#include "core/one_wide.inc"

#define WIDE(name) name##_c128
#define Wide ComplexF64
#define Part double
#define MATH(function) function
#include "core/one_wide.inc"

#undef FOR_EACH_WIDE
