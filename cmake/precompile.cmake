# Precompiled headers. Only headers from outside are in them, so no edit of ours outdates one. They
# are private to our targets. With ccache, set `sloppiness = pch_defines,time_macros`.

set(SHARDEX_COMMON_HEADERS
  algorithm array bit cmath complex cstdint cstdlib cstring functional map memory mutex numeric
  optional ostream set span stdexcept string string_view utility variant vector fmt/core.h)

# Has `target` read the common headers, and any others named, before each of its C++ files.
function(shardex_precompile target)
  set(headers ${SHARDEX_COMMON_HEADERS} ${ARGN})
  if(SHARDEX_PRECOMPILE)
    list(TRANSFORM headers REPLACE ".+" "<\\0>")
    target_precompile_headers(${target} PRIVATE ${headers})
  else()
    # Read as text, so that a file which leans on one of them compiles in both kinds of build.
    list(TRANSFORM headers REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:SHELL:-include \\0>")
    target_compile_options(${target} PRIVATE ${headers})
  endif()
endfunction()

# Runs once all targets are complete, and precompiles for those with enough files to gain from it.
function(shardex_precompile_where_it_pays)
  get_property(targets GLOBAL PROPERTY SHARDEX_TARGETS)
  foreach(target IN LISTS targets)
    get_property(folder TARGET ${target} PROPERTY SOURCE_DIR)
    get_property(sources TARGET ${target} PROPERTY SOURCES)
    list(FILTER sources INCLUDE REGEX "\\.(cc|cpp|cu)$")
    set(users 0)
    foreach(source IN LISTS sources)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
      # A precompiled header holds good only for the options that it was made with.
      get_property(options SOURCE ${source} TARGET_DIRECTORY ${target} PROPERTY COMPILE_OPTIONS)
      if(options)
        set_property(SOURCE ${source} TARGET_DIRECTORY ${target}
                     PROPERTY SKIP_PRECOMPILE_HEADERS ON)
      else()
        math(EXPR users "${users} + 1")
      endif()
    endforeach()

    get_property(borrowed TARGET ${target} PROPERTY PRECOMPILE_HEADERS_REUSE_FROM)
    get_property(libraries TARGET ${target} PROPERTY LINK_LIBRARIES)
    if(borrowed OR users LESS 5)
      continue()
    elseif(shardex_proto IN_LIST libraries)
      shardex_precompile(${target} google/protobuf/struct.pb.h)
    else()
      shardex_precompile(${target})
    endif()
  endforeach()
endfunction()
cmake_language(DEFER CALL shardex_precompile_where_it_pays)
