# A user's project, which knows only the installed library.
cmake_minimum_required(VERSION 3.22)
project(app CXX)

find_package(nightglass 0.1 REQUIRED)
add_executable(app app.cc)
target_link_libraries(app PRIVATE nightglass::nightglass)
