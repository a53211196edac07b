# The suites on the thread fabric, under ThreadSanitizer. It watches the distributed library, and
# what ranks share outside that: the memory pool, the meter, the warnings and static variables.
# Kernels see only one rank's memory, and stay as they are.
get_property(sources TARGET shardex_dist PROPERTY SOURCES)
list(FILTER sources INCLUDE REGEX "src/(comm|exchange|world|tensor|index|operations)/.*\\.cpp$")
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/dist/ REGEX ^src/)
foreach(name array/meter array/warnings cpu/pool)
  list(APPEND sources ${PROJECT_SOURCE_DIR}/ops/src/${name}.cpp)
endforeach()

# Static variables and global atomics order threads by inline code. Where that is not watched, the
# sanitizer sees only the allocations around it, and now and then takes them for a race.
foreach(layer mesh ops dist)
  file(GLOB_RECURSE files ${PROJECT_SOURCE_DIR}/${layer}/src/*.cpp)
  foreach(file IN LISTS files)
    file(STRINGS ${file} shared REGEX "^ +static [^(]*[={;]|^std::atomic")
    list(FILTER shared EXCLUDE REGEX constexpr)
    if(shared)
      list(APPEND sources ${file})
    endif()
  endforeach()
endforeach()
list(FILTER sources EXCLUDE REGEX "nccl[^/]*$|/src/comm/mpi/|/src/cuda/")
list(REMOVE_DUPLICATES sources)

add_library(watched OBJECT ${sources})
shardex_configure(watched)
target_compile_options(watched PRIVATE -fsanitize=thread -O0 -g1)
target_include_directories(watched SYSTEM PRIVATE ${UCX_INCLUDE_DIR})
target_include_directories(watched PRIVATE $<TARGET_PROPERTY:shardex_catalog,INCLUDE_DIRECTORIES>)
target_link_libraries(watched PUBLIC shardex_io PRIVATE OpenMP::OpenMP_CXX)
target_link_options(watched INTERFACE -fsanitize=thread LINKER:--allow-multiple-definition)
set_target_properties(watched PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_executable(watched_dist_test)
target_link_libraries(watched_dist_test
  PRIVATE watched dist_tests files_tests test_allocations test_threads test_support)
add_executable(watched_fabric_test)
target_link_libraries(watched_fabric_test PRIVATE watched fabric_tests test_support GTest::gtest_main)

set(watching GTEST_BRIEF=1 OMP_NUM_THREADS=1 TSAN_OPTIONS=allocator_may_return_null=1)
# These need MPI, or for each rank a standard error, a file size limit or a working folder.
string(JOIN : for_processes World.WorksOnTheCallers* Warnings.GoToStandardError
  Files.AWriteThatFailsOnOneRank* Files.RanksThatSeeDifferentFilesAreRefused Versions.CopiesOnEachHost*)
shardex_test(threads.dist
  COMMAND watched_dist_test --gtest_filter=-${for_processes}
  ENVIRONMENT ${watching} SHARDEX_TEST_RANKS=3 SHARDEX_RANKS_PER_NODE=2 SHARDEX_TEST_SANITIZED=1)
shardex_test(threads.fabrics COMMAND watched_fabric_test ENVIRONMENT ${watching})
set_tests_properties(threads.dist PROPERTIES PROCESSORS 3)
