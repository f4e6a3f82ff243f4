/* The speed of xm_pool_compact, with small and large tensors and gaps. */
#ifndef BENCH_MEMORY_COMPACTION_H
#define BENCH_MEMORY_COMPACTION_H

void compaction_print(int dev_id);

#endif
