# Never built here. It tells the linter how the file compiles.
add_library(package_sources OBJECT EXCLUDE_FROM_ALL app/app.cc)
target_link_libraries(package_sources PRIVATE nightglass_settings)
