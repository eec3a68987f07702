# Warnings, sanitizers and the public headers, for everything that we compile.
add_library(nightglass_settings INTERFACE)
target_include_directories(nightglass_settings INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_options(nightglass_settings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-Wshadow;-Wnon-virtual-dtor;$<$<BOOL:${NIGHTGLASS_WERROR}>:-Werror>>")
if(NIGHTGLASS_SANITIZE)
  target_compile_options(nightglass_settings INTERFACE
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${NIGHTGLASS_SANITIZE};-fno-sanitize-recover=all;-fno-omit-frame-pointer>")
  target_link_options(nightglass_settings INTERFACE -fsanitize=${NIGHTGLASS_SANITIZE})
endif()

# Most of a file's time goes into the standard library, so the files of a target are compiled as one, and must not share
# private names.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
if(CMAKE_UNITY_BUILD)
  # GCC then takes them for headers, and warns of their private types.
  target_compile_options(nightglass_settings INTERFACE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endif()

# Makes the calling folder of src/ a module: nightglass_module([HOT|LOOPS] SOURCES ... USES modules... LIBRARIES others...).
#
# A module can include only the modules that it USES, and theirs. Each has an include root of its own in the build
# tree, with one link in it, so an include that points the wrong way does not compile.
#
# Sanitized builds are not optimised, which halves their time, except for the HOT modules that the tests spend theirs in.
# A release vectorises those, and the ones with LOOPS over pixels or weights. For the rest, that would only slow the build.
function(nightglass_module)
  cmake_parse_arguments(ARG "HOT;LOOPS" "" "SOURCES;USES;LIBRARIES" ${ARGN})
  get_filename_component(name ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  set(root ${PROJECT_BINARY_DIR}/modules/${name})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/${name} SYMBOLIC)
  list(TRANSFORM ARG_USES PREPEND nightglass_)

  if(ARG_SOURCES)
    add_library(nightglass_${name} STATIC ${ARG_SOURCES})
    target_link_libraries(nightglass_${name} PRIVATE ${ARG_LIBRARIES})
    set_property(GLOBAL APPEND PROPERTY NIGHTGLASS_MODULES nightglass_${name})
    if(ARG_HOT AND NIGHTGLASS_SANITIZE)
      target_compile_options(nightglass_${name} PRIVATE -O1)
    elseif(ARG_HOT OR ARG_LOOPS)
      target_compile_options(nightglass_${name} PRIVATE $<$<CONFIG:Release>:-O3>)
    endif()
    set(scope PUBLIC)
  else()
    add_library(nightglass_${name} INTERFACE)
    set(scope INTERFACE)
  endif()
  target_include_directories(nightglass_${name} ${scope} ${root})
  target_link_libraries(nightglass_${name} ${scope} nightglass_settings ${ARG_USES})
endfunction()

# As HOT, for some of the calling folder's files.
function(nightglass_hot_sources)
  if(NIGHTGLASS_SANITIZE)
    set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS -O1)
  endif()
endfunction()
