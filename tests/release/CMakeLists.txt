# Compiled as a user would: with the public headers alone, and no warnings as errors, since a later
# release may deprecate a name. One translation unit reads those headers once.
add_executable(release_0_1
  0.1/cpp/files.cpp
  0.1/cpp/inference.cpp
  0.1/cpp/local.cpp
  0.1/cpp/main.cpp
  0.1/cpp/tensors.cpp)
set_target_properties(release_0_1 PROPERTIES UNITY_BUILD ON)
target_compile_options(release_0_1 PRIVATE -O0)
target_link_libraries(release_0_1 PRIVATE shardex::shardex shardex::proto)
shardex_test(release.cpp_0_1 RANKS 4 COMMAND release_0_1)

shardex_test(release.surface
  COMMAND ${SHARDEX_PYTHON} -B -m pytest -q -p no:cacheprovider
          ${CMAKE_CURRENT_SOURCE_DIR}/test_surface.py)
