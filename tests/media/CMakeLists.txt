find_package(PNG REQUIRED)
find_package(TIFF REQUIRED)

nightglass_test(media
  SOURCES codecs_test.cc pictures_test.cc
  LIBRARIES nightglass_media PNG::PNG TIFF::TIFF ${WEBP_LIBRARY})
