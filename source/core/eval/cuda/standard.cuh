/* What the formulas take from the C library's headers, which NVRTC lacks. It has the functions built in. */
#ifndef XMEM_CORE_EVAL_CUDA_STANDARD_CUH
#define XMEM_CORE_EVAL_CUDA_STANDARD_CUH

using int8_t = signed char;
using uint8_t = unsigned char;
using int16_t = short;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long long;
using uint64_t = unsigned long long;

#define UINT64_C(digits) digits##ULL
#define UINT64_MAX (~0ULL)

#define INFINITY __int_as_float(0x7f800000)
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440

#endif
