target_sources(shardex_ops PRIVATE no_cuda.cpp)
