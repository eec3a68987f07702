# Only the headers of libcurl and OpenSSL are needed here. Their libraries are loaded for the first download.
option(NIGHTGLASS_DOWNLOAD "Download models by name if the headers of libcurl and OpenSSL 3 are there" ON)
find_path(CURL_INCLUDE_DIR curl/curl.h)
find_path(OPENSSL3_INCLUDE_DIR openssl/core.h)

if(NIGHTGLASS_DOWNLOAD AND CURL_INCLUDE_DIR AND OPENSSL3_INCLUDE_DIR)
  message(STATUS "Downloads: libcurl's headers in ${CURL_INCLUDE_DIR}")
  nightglass_module(SOURCES cache.cc catalogue.cc download.cc pull.cc transfer.cc USES formats)
  target_include_directories(nightglass_download SYSTEM PRIVATE ${CURL_INCLUDE_DIR} ${OPENSSL3_INCLUDE_DIR})
else()
  message(STATUS "Downloads: left out. They need NIGHTGLASS_DOWNLOAD on, and the headers of libcurl and OpenSSL 3")
  nightglass_module(SOURCES absent.cc cache.cc catalogue.cc download.cc pull.cc USES formats)
endif()
nightglass_embed(nightglass_download published_models ${CMAKE_CURRENT_SOURCE_DIR}/published.txt)
