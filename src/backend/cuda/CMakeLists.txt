target_sources(nightglass_backend PRIVATE absent.cc)
