# libnightglass: all modules in one shared library, and what `find_package(nightglass)` needs.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

get_property(modules GLOBAL PROPERTY NIGHTGLASS_MODULES)
list(TRANSFORM modules REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)

add_library(nightglass SHARED ${objects})
add_library(nightglass::nightglass ALIAS nightglass)
# A minor release may add fields to structs, so programs must be compiled again for it.
set_target_properties(nightglass PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_compile_features(nightglass PUBLIC cxx_std_20)
target_include_directories(nightglass PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(nightglass PRIVATE nightglass_engine)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  # Our copy of the CUDA runtime must not stand in for a program's own.
  target_link_options(nightglass PRIVATE
    LINKER:--exclude-libs,ALL LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/nightglass)
write_basic_package_version_file(nightglassConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS nightglass EXPORT nightglass)
install(DIRECTORY include/nightglass TYPE INCLUDE)
nightglass_install_notices(${CMAKE_INSTALL_DOCDIR}/licenses)
install(EXPORT nightglass NAMESPACE nightglass:: FILE nightglassConfig.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/nightglassConfigVersion.cmake DESTINATION ${package_folder})
