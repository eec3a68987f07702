nightglass_module(SOURCES address.cc bytes.cc errors.cc file.cc label_ledger.cc os.cc os_${NIGHTGLASS_OS}.cc os_socket.cc
  output.cc task_queue.cc thread_pool.cc version.cc wrong_file_type.cc)
set_source_files_properties(version.cc PROPERTIES COMPILE_DEFINITIONS NIGHTGLASS_VERSION="${PROJECT_VERSION}")
find_path(UTFCPP_INCLUDE_DIR utf8.h PATH_SUFFIXES utf8cpp REQUIRED)
target_include_directories(nightglass_base SYSTEM PUBLIC ${UTFCPP_INCLUDE_DIR})
target_link_libraries(nightglass_base PUBLIC fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})

if(WIN32)
  target_sources(nightglass_base PRIVATE os_windows_paths.cc)
  nightglass_windows_sources(os_socket.cc os_windows.cc os_windows_paths.cc)
  target_link_libraries(nightglass_base PUBLIC ws2_32)
  # std::codecvt<wchar_t, char, std::mbstate_t>::do_in, for which os_windows_paths.cc stands in.
  set(widen _ZNKSt7codecvtIwciE5do_inERiPKcS3_RS3_PwS5_RS5_)
  target_compile_definitions(nightglass_base PRIVATE NIGHTGLASS_WIDEN_SYMBOL="__wrap_${widen}")
  target_link_options(nightglass_base INTERFACE LINKER:--wrap=${widen})
endif()
