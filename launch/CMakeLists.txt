find_package(CLI11 REQUIRED)

# Objects, so that the tests can also link the program against stand-ins for the GPU libraries.
add_library(shardex_program OBJECT
  src/checkpoint_command.cpp
  src/checkpoints.cpp
  src/command.cpp
  src/doctor.cpp
  src/executor.cpp
  src/explain.cpp
  src/explain_command.cpp
  src/lines.cpp
  src/main.cpp
  src/options.cpp
  src/origins.cpp
  src/progress_bar.cpp
  src/pushdown.cpp
  src/ranks.cpp
  src/request_json.cpp
  src/script.cpp
  src/workspace.cpp)
shardex_configure(shardex_program)
target_link_libraries(shardex_program PUBLIC shardex_dist shardex_proto PRIVATE CLI11::CLI11)
# Optimising CLI11 takes long and gains nothing.
set_source_files_properties(src/options.cpp PROPERTIES
  COMPILE_OPTIONS -O0
  COMPILE_DEFINITIONS SHARDEX_VERSION="${PROJECT_VERSION}")
set_source_files_properties(src/ranks.cpp PROPERTIES
  COMPILE_DEFINITIONS SHARDEX_MPIRUN="${MPIEXEC_EXECUTABLE}")

add_executable(shardex)
target_link_libraries(shardex PRIVATE shardex_program)

add_subdirectory(src/serve)

if(PROJECT_IS_TOP_LEVEL OR SHARDEX_TESTS)
  add_subdirectory(examples)
endif()
