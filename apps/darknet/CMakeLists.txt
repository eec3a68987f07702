# The darknet command and libdarknet.so. Each holds the whole engine, so that it can be copied to where Darknet's was.
include(GNUInstallDirs)

# The library has some of the commands as calls.
add_library(darknet_commands STATIC
  command/boxes.cc command/broadcast.cc command/demo.cc command/image_loop.cc command/inputs.cc command/messages.cc
  command/metrics.cc command/outputs.cc command/predict.cc command/train.cc command/valid.cc command/version.cc)
target_include_directories(darknet_commands PUBLIC .)
target_link_libraries(darknet_commands PUBLIC nightglass_apps_common PRIVATE nlohmann_json::nlohmann_json)

add_executable(darknet command/arguments.cc command/main.cc)
target_link_libraries(darknet PRIVATE darknet_commands)
install(TARGETS darknet)

if(WIN32)
  message(STATUS "Darknet's libraries: left out on Windows")
  return()
endif()

# A sanitized library cannot be loaded by a plain Python, so the tests have no use for one.
if(NIGHTGLASS_SANITIZE)
  set(only_on_request EXCLUDE_FROM_ALL)
endif()

add_library(darknet_calls OBJECT ${only_on_request}
  library/commands.cc library/detections.cc library/detector.cc library/images.cc library/json.cc library/network.cc
  library/network_calls.cc library/unsupported.cc library/utilities.cc)
target_link_libraries(darknet_calls PUBLIC darknet_commands)

# Builds lib/FOLDER/libdarknet.so. Further arguments are sources that only this library has.
function(darknet_library target folder definition)
  add_library(${target} SHARED ${only_on_request} library/generation.cc ${ARGN})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME darknet LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${folder})
  target_compile_definitions(${target} PRIVATE ${definition})
  target_link_libraries(${target} PRIVATE darknet_calls $<LINK_ONLY:nightglass_engine> Threads::Threads)
  if(CMAKE_SYSTEM_NAME STREQUAL Linux)
    # It is never unloaded, because its threads and the callers' thread-local objects outlive a dlclose.
    target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic LINKER:-z,nodelete
      LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/library/exports.map)
  endif()
  if(NOT only_on_request)
    install(TARGETS ${target} DESTINATION ${CMAKE_INSTALL_LIBDIR}/${folder})
  endif()
endfunction()

darknet_library(libdarknet "" "")
darknet_library(libdarknet_2020 darknet-2020 DARKNET_2020)
darknet_library(libdarknet_pjreddie darknet-pjreddie DARKNET_PJREDDIE)
darknet_library(libdarknet_hank_ai darknet-hank-ai DARKNET_HANK_AI library/hank_ai.cc)
