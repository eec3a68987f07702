nightglass_module(SOURCES plain_kernel.cc USES graph)
add_subdirectory(cuda)
