find_package(nlohmann_json REQUIRED)

nightglass_module(SOURCES builder.cc export.cc heads.cc layers.cc suppression.cc USES download passes
  LIBRARIES nlohmann_json::nlohmann_json)
