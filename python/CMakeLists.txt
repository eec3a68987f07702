find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

if(SKBUILD_SABI_VERSION)
  # One extension for every Python. The part of nanobind that depends on the version is a package of its own.
  set(mode BACKEND_MODULE nanobind_backend)
else()
  # Its own domain keeps its settings apart from other extensions'.
  set(mode NB_DOMAIN nightglass)
endif()
# It sees the public headers and src/base.
nanobind_add_module(_native ${mode} NB_SUPPRESS_WARNINGS native.cc)
target_link_libraries(_native PRIVATE nightglass_cli $<LINK_ONLY:nightglass_engine>)
# So that it cannot clash with another copy of the library, or of the CUDA runtime, in the process.
target_link_options(_native PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)

if(SKBUILD)
  install(TARGETS _native LIBRARY DESTINATION nightglass COMPONENT wheel)
  # The programs themselves, which start without an interpreter.
  install(TARGETS darknet nightglass_command RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
  nightglass_install_notices(nightglass/licenses COMPONENT wheel)
  file(GLOB nanobind_licence ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE)
  install(FILES ${nanobind_licence} DESTINATION nightglass/licenses RENAME nanobind.txt COMPONENT wheel)
  # nanobind's copy of robin-map has its licence only at the top of each header.
  file(READ ${nanobind_ROOT}/../ext/robin_map/include/tsl/robin_map.h robin_map)
  string(REGEX REPLACE "#ifndef.*" "" robin_map_licence "${robin_map}")
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/robin-map.txt "${robin_map_licence}")
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/robin-map.txt DESTINATION nightglass/licenses COMPONENT wheel)
else()
  # Makes the package importable from this folder of the build tree.
  set(package ${CMAKE_CURRENT_BINARY_DIR}/nightglass)
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(MAKE_DIRECTORY ${package})
  file(GLOB files CONFIGURE_DEPENDS nightglass/*.py nightglass/*.pyi nightglass/py.typed)
  foreach(file ${files})
    get_filename_component(name ${file} NAME)
    file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
  endforeach()
endif()
