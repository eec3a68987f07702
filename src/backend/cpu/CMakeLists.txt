target_sources(nightglass_backend PRIVATE device.cc)
