find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)

target_sources(shardex_dist PRIVATE
  boxes.cpp
  budget.cpp
  file.cpp
  files.cpp
  folder.cpp
  formats.cpp
  json.cpp
  npy.cpp
  paths.cpp
  root.cpp
  safetensors.cpp
  whole.cpp)
target_include_directories(shardex_dist SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
