find_package(CLI11 REQUIRED)

# Objects, so that the tests can also link the program against stand-ins for the GPU libraries.
add_library(shardex_program OBJECT
  src/cli/checkpoint_command.cpp
  src/cli/command.cpp
  src/cli/doctor.cpp
  src/cli/explain_command.cpp
  src/cli/mpirun.cpp
  src/cli/options.cpp
  src/cli/progress_bar.cpp
  src/cli/ranks.cpp
  src/cli/script.cpp
  src/cli/supervisor.cpp
  src/main.cpp
  src/requests/checkpoints.cpp
  src/requests/executor.cpp
  src/requests/explain.cpp
  src/requests/lines.cpp
  src/requests/origins.cpp
  src/requests/pushdown.cpp
  src/requests/request_json.cpp
  src/requests/workspace.cpp)
shardex_configure(shardex_program)
target_link_libraries(shardex_program PUBLIC shardex_io shardex_proto PRIVATE CLI11::CLI11)
shardex_open_mpi_at_run_time(shardex_program)
# Optimising CLI11 takes long and gains nothing.
set_source_files_properties(src/cli/options.cpp PROPERTIES
  COMPILE_OPTIONS -O0
  COMPILE_DEFINITIONS SHARDEX_VERSION="${PROJECT_VERSION}")
set_source_files_properties(src/cli/mpirun.cpp PROPERTIES
  COMPILE_DEFINITIONS SHARDEX_MPIRUN="${MPIEXEC_EXECUTABLE}")

add_executable(shardex)
target_link_libraries(shardex PRIVATE shardex_program)
add_dependencies(shardex shardex_mpi)

add_subdirectory(src/serve)

if(PROJECT_IS_TOP_LEVEL OR SHARDEX_TESTS)
  add_subdirectory(examples)
endif()
