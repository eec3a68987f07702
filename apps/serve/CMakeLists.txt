# The server behind `nightglass serve`. Only libmicrohttpd's header is needed here: the library, and the TLS library
# behind it, are loaded when a server starts.
option(NIGHTGLASS_SERVE "Build the server if the header of libmicrohttpd is there" ON)
find_path(MICROHTTPD_INCLUDE_DIR microhttpd.h)
if(MICROHTTPD_INCLUDE_DIR)
  file(STRINGS ${MICROHTTPD_INCLUDE_DIR}/microhttpd.h new_enough REGEX "^enum MHD_Result" LIMIT_COUNT 1)
endif()
if(NOT (NIGHTGLASS_SERVE AND new_enough AND CMAKE_SYSTEM_NAME STREQUAL Linux))
  message(STATUS "Serving: left out. It needs NIGHTGLASS_SERVE on, Linux, and the header of libmicrohttpd 0.9.71 or later")
  return()
endif()

message(STATUS "Serving: libmicrohttpd's header in ${MICROHTTPD_INCLUDE_DIR}")
add_library(nightglass_serve STATIC
  http.cc http_server.cc infer_request.cc metrics.cc multipart.cc protocol.cc routes.cc served_model.cc tensors.cc)
target_include_directories(nightglass_serve SYSTEM PRIVATE ${MICROHTTPD_INCLUDE_DIR})
target_link_libraries(nightglass_serve PRIVATE nightglass_apps_common)
nightglass_embed(nightglass_serve serve_openapi ${CMAKE_CURRENT_SOURCE_DIR}/openapi.json)
foreach(kind html css js)
  nightglass_embed(nightglass_serve serve_page_${kind} ${CMAKE_CURRENT_SOURCE_DIR}/page/page.${kind})
endforeach()
