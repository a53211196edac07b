foreach(name embedding experts kv_cache stencil)
  shardex_test(example.${name} RANKS 4 COMMAND example_${name})
endforeach()
shardex_test(example.kv_handoff RANKS 6 COMMAND example_kv_handoff)

# Writes the README's first code block in `language` to a file of the build.
function(extract_from_readme language output)
  set(readme ${PROJECT_SOURCE_DIR}/README.md)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${readme})
  file(READ ${readme} text)
  if(NOT text MATCHES "```${language}\n([^`]*)```")
    message(FATAL_ERROR "README.md has no ${language} block without backquotes in it")
  endif()
  set(block "${CMAKE_MATCH_1}")
  file(CONFIGURE OUTPUT ${output} CONTENT "@block@" @ONLY)
endfunction()

# The README's example must print what the README says it does.
extract_from_readme(cpp readme.cpp)
extract_from_readme(text readme.txt)
add_executable(example_readme ${CMAKE_CURRENT_BINARY_DIR}/readme.cpp)
shardex_configure(example_readme)
target_compile_options(example_readme PRIVATE -O0)
target_link_libraries(example_readme PRIVATE shardex::shardex)
shardex_test(example.readme
  COMMAND bash -o pipefail -c "\"$@\" | diff readme.txt -" --
          ${MPIEXEC_EXECUTABLE} --oversubscribe --bind-to none -n 4 $<TARGET_FILE:example_readme>)

extract_from_readme(python readme.py)
extract_from_readme(console readme_python.txt)
shardex_test(example.readme_python
  COMMAND bash -o pipefail -c "\"$@\" | diff readme_python.txt -" --
          ${MPIEXEC_EXECUTABLE} --oversubscribe --bind-to none -n 4 ${SHARDEX_PYTHON} -B readme.py
  ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
