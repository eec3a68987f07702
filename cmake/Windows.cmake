# What MinGW needs. NIGHTGLASS_OS ends the names of the files that call the operating system.
if(WIN32)
  set(NIGHTGLASS_OS windows)
  target_compile_definitions(nightglass_settings INTERFACE NIGHTGLASS_EXPORTS)
  # GCC does not align the stack for the AVX registers that it spills (its bug 54412).
  target_compile_options(nightglass_settings INTERFACE -Wa,-muse-unaligned-vector-move -Wa,-mbig-obj)
  # Each thread gets the 8 MiB that it has on Linux.
  target_link_options(nightglass_settings INTERFACE LINKER:--stack,8388608)
else()
  set(NIGHTGLASS_OS posix)
endif()

# For the calling folder's files that include windows.h, whose macros must not reach other files.
function(nightglass_windows_sources)
  set_source_files_properties(${ARGN} PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON COMPILE_DEFINITIONS "NOMINMAX;WIN32_LEAN_AND_MEAN")
endfunction()
