nightglass_module(SOURCES builder.cc export.cc heads.cc layers.cc suppression.cc USES download passes)
