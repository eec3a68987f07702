nightglass_module(HOT
  SOURCES coded_packer.cc collage_packer.cc driver_gate.cc frame_packer.cc host.cc host_generic.cc nms.cc
          generic_kernel.cc reference_nms.cc registry.cc stored_weights.cc reference/reference.cc
  USES graph detect passes)
# These give the same bits on every processor. See ops/nms.h.
set_source_files_properties(cpu/nms.cc cpu/packed_colour.cc collage_packer.cc reference_nms.cc
  PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(opencl)
