find_package(JPEG REQUIRED)
find_package(PNG 1.6.32 REQUIRED)
find_package(TIFF 4.0 REQUIRED)
find_library(WEBP_LIBRARY webp REQUIRED)
find_path(WEBP_INCLUDE_DIR webp/decode.h REQUIRED)
find_path(STB_INCLUDE_DIR stb_truetype.h PATH_SUFFIXES stb REQUIRED)
find_file(NIGHTGLASS_FONT DejaVuSans.ttf REQUIRED DOC "The TrueType font of labels, which is compiled in"
  PATHS /usr/share/fonts /usr/local/share/fonts /Library/Fonts $ENV{HOME}/Library/Fonts
  PATH_SUFFIXES truetype/dejavu dejavu-sans-fonts dejavu truetype TTF NO_CMAKE_FIND_ROOT_PATH)

nightglass_module(LOOPS
  SOURCES codec_bmp.cc codec_jpeg.cc codec_png.cc codec_pnm.cc codec_tiff.cc codec_webp.cc codecs.cc crop.cc
          deferred_pixels.cc draw.cc drawn_mark.cc frame.cc image_file.cc jpeg_scan.cc lettering.cc libtiff.cc
          orientation.cc pixel_budget.cc raster.cc
  USES ops
  LIBRARIES JPEG::JPEG PNG::PNG ${WEBP_LIBRARY})
target_include_directories(nightglass_media SYSTEM PRIVATE ${TIFF_INCLUDE_DIRS} ${WEBP_INCLUDE_DIR} ${STB_INCLUDE_DIR})
nightglass_embed(nightglass_media label_font ${NIGHTGLASS_FONT})

add_subdirectory(video)
