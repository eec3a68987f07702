nightglass_module(SOURCES address.cc bytes.cc errors.cc fault.cc file.cc os_posix.cc task_queue.cc team.cc)
target_link_libraries(nightglass_base PUBLIC fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
