/* The element-wise kernels.
 *
 * MAP              Those of `formula`, real and of one wide type, with equal dimensions and rank 1 or more.
 * UNIFORM, NORMAL  The floats to fill, with the seed and the parameters that random.h describes.
 */
#ifndef XMEM_CORE_MAP_LIST_H
#define XMEM_CORE_MAP_LIST_H

#define MAP_KERNELS(X)  \
    X(MAP, map)         \
    X(UNIFORM, uniform) \
    X(NORMAL, normal)

#endif
