target_sources(shardex_dist PRIVATE no_nccl.cpp)
