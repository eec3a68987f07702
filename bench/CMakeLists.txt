# For front_ends.py.
add_executable(detect_files detect_files.cc)
target_link_libraries(detect_files PRIVATE nightglass_settings $<LINK_ONLY:nightglass_engine>)
