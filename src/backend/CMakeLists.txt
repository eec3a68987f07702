nightglass_module(SOURCES host.cc plain_kernel.cc registry.cc reference/reference.cc USES graph detect)
add_subdirectory(cpu)
add_subdirectory(cuda)
