# nightglass_embed(TARGET FUNCTION FILE) compiles FILE into TARGET. To get at it, declare
#   namespace nightglass::embedded { std::span<const std::byte> FUNCTION(); }
if(CMAKE_SCRIPT_MODE_FILE)
  file(READ ${FILE} hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
  file(WRITE ${OUTPUT} "#include <cstddef>
#include <span>
namespace nightglass::embedded {
std::span<const std::byte> ${FUNCTION}() {
  static const char kBytes[] = \"${escaped}\";
  return std::as_bytes(std::span(kBytes, sizeof kBytes - 1));
}
}
")
  return()
endif()

function(nightglass_embed target function file)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/embedded_${function}.cc)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DFILE=${file} -DFUNCTION=${function} -DOUTPUT=${output}
            -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${file} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    COMMENT "Embedding ${file}"
    VERBATIM)
  set_source_files_properties(${output} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_sources(${target} PRIVATE ${output})
endfunction()
