# Only FFmpeg's headers are needed here. Its libraries are loaded when the first video is opened.
option(NIGHTGLASS_VIDEO "Read and write video if FFmpeg's headers are there" ON)
find_path(FFMPEG_INCLUDE_DIR libavformat/avformat.h PATH_SUFFIXES ffmpeg)

set(missing "")
foreach(library avcodec avdevice avformat avutil swscale)
  if(NOT EXISTS "${FFMPEG_INCLUDE_DIR}/lib${library}/version.h")
    list(APPEND missing lib${library})
  endif()
endforeach()

if(NIGHTGLASS_VIDEO AND NOT missing)
  message(STATUS "Video: FFmpeg's headers in ${FFMPEG_INCLUDE_DIR}")
  nightglass_module(
    SOURCES connection.cc decoder.cc demuxer.cc encoder.cc ffmpeg.cc input_kind.cc live_source.cc numbered_frames.cc
      source.cc writer.cc
    USES formats media)
  target_include_directories(nightglass_video SYSTEM PRIVATE ${FFMPEG_INCLUDE_DIR})
  return()
endif()

if(NIGHTGLASS_VIDEO)
  list(JOIN missing ", " missing)
  message(STATUS "Video: left out, since the headers of FFmpeg's ${missing} were not found")
else()
  message(STATUS "Video: left out, since NIGHTGLASS_VIDEO is off")
endif()
nightglass_module(SOURCES absent.cc input_kind.cc numbered_frames.cc writer.cc USES formats media)
