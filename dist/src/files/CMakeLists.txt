target_sources(shardex_dist PRIVATE
  boxes.cpp
  file.cpp
  files.cpp
  npy.cpp
  whole.cpp)
