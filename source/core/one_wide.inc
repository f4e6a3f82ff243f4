/* One turn of each_wide.inc. */
#include FOR_EACH_WIDE

#undef WIDE
#undef Wide
#undef Unsigned
#undef MATH
#undef Part
