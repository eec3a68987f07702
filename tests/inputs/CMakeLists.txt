add_executable(cpp_client cpp_client.cc)
target_link_libraries(cpp_client PRIVATE nightglass nightglass_settings)
target_compile_options(cpp_client PRIVATE -O0)
