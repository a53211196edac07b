# A user's project, which gets Shardex from the git repository SOURCE, or else finds it installed.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(SOURCE)
  include(FetchContent)
  FetchContent_Declare(shardex GIT_REPOSITORY ${SOURCE} GIT_TAG ${TAG})
  FetchContent_MakeAvailable(shardex)
else()
  find_package(shardex 0.1 REQUIRED)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE shardex::shardex)
