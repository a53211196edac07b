target_sources(shardex_ops PRIVATE ../kernels/walk.cpp)
