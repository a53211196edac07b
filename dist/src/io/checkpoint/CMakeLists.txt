# The shipped rules are compiled in, so that a program finds them wherever it is installed.
set(shipped "")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS rules/decoder.in rules/scales.in)
file(READ rules/decoder.in decoder)
file(READ rules/scales.in scales)

# Ships rules/<name>.json, with @decoder@ and @scales@ filled in, for that model_type and the others.
function(ship_rules name)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS rules/${name}.json)
  file(READ rules/${name}.json text)
  string(CONFIGURE "${text}" text @ONLY)
  foreach(type ${name} ${ARGN})
    string(APPEND shipped "{\"${type}\", R\"json(${text})json\"},\n")
  endforeach()
  set(shipped "${shipped}" PARENT_SCOPE)
endfunction()

ship_rules(deepseek_v3 deepseek_v2)
ship_rules(gemma3)
ship_rules(gpt2)
ship_rules(llama gemma gemma2 gemma3_text mistral mixtral phi3 qwen2 qwen2_moe qwen3 qwen3_moe)
file(CONFIGURE OUTPUT shipped_rules.inc CONTENT "@shipped@" @ONLY)

# These look at headers only, so they gain nothing from a longer build. Being apart also keeps
# protobuf's headers from the rest of the library.
add_library(shardex_catalog OBJECT
  companions.cpp
  config.cpp
  conversion.cpp
  cutter.cpp
  dcp.cpp
  destinations.cpp
  forms.cpp
  manifest.cpp
  opening.cpp
  rule_cuts.cpp
  scales.cpp
  split_rules.cpp)
shardex_configure(shardex_catalog)
target_compile_options(shardex_catalog PRIVATE -Og)
target_include_directories(shardex_catalog PRIVATE ../../../include ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(shardex_catalog SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(shardex_catalog PRIVATE shardex_ops shardex_proto MPI::MPI_CXX ZLIB::ZLIB)

target_sources(shardex_io PRIVATE
  catalog.cpp
  checksums.cpp
  convert.cpp
  loading.cpp
  partition.cpp
  reader.cpp
  selection.cpp
  sets.cpp
  writer.cpp
  $<TARGET_OBJECTS:shardex_catalog>)
