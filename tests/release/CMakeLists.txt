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

add_executable(release_0_2_gpu_options 0.2/cpp/gpu_options.cpp)
target_compile_options(release_0_2_gpu_options PRIVATE -O0)
target_link_libraries(release_0_2_gpu_options PRIVATE shardex::shardex)
shardex_test(release.cpp_0_2_gpu_options RANKS 2 COMMAND release_0_2_gpu_options)
shardex_test(release.python_0_2_gpu_options RANKS 2
  COMMAND ${SHARDEX_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/0.2/python/gpu_options.py
  ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)

set(pytest ${SHARDEX_PYTHON} -B -m pytest -q -p no:cacheprovider)
shardex_test(release.0_1
  COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/0.1/test_release.py
  ENVIRONMENT OPENBLAS_NUM_THREADS=1
              PYTHONPATH=${PROJECT_BINARY_DIR}/python
              SHARDEX_MPIRUN=${MPIEXEC_EXECUTABLE}
              SHARDEX_PROGRAM=$<TARGET_FILE:shardex>)
set_tests_properties(release.0_1 PROPERTIES PROCESSORS 4)

add_executable(release_0_2_numpy_rules 0.2/cpp/numpy_rules.cpp)
target_compile_options(release_0_2_numpy_rules PRIVATE -O0)
target_link_libraries(release_0_2_numpy_rules PRIVATE shardex::shardex)
shardex_test(release.cpp_0_2_numpy_rules RANKS 4 COMMAND release_0_2_numpy_rules)
shardex_test(release.python_0_2_numpy_rules RANKS 4
  COMMAND ${SHARDEX_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/0.2/python/numpy_rules.py
  ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)

shardex_test(release.surface
  COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_formats.py
                    ${CMAKE_CURRENT_SOURCE_DIR}/test_surface.py
  ENVIRONMENT SHARDEX_PROGRAM=$<TARGET_FILE:shardex>)

shardex_test(release.0_2_service
  COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/0.2/test_service.py
  ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python SHARDEX_PROGRAM=$<TARGET_FILE:shardex>)

add_executable(release_0_2_files 0.2/cpp/files.cpp)
target_compile_options(release_0_2_files PRIVATE -O0)
target_link_libraries(release_0_2_files PRIVATE shardex::shardex)
set(output ${CMAKE_CURRENT_BINARY_DIR}/output)
shardex_test(release.cpp_0_2_files RANKS 2 COMMAND release_0_2_files ${output})
shardex_test(release.python_0_2_files RANKS 2
  COMMAND ${SHARDEX_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/0.2/python/files.py ${output}
  ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
add_test(NAME release.empty_output COMMAND sh -c "rm -rf \"$0\" && mkdir \"$0\"" ${output})
set_tests_properties(release.empty_output PROPERTIES FIXTURES_SETUP empty_output)
set_tests_properties(release.cpp_0_2_files release.python_0_2_files
  PROPERTIES FIXTURES_REQUIRED empty_output)
