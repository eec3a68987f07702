nightglass_module(SOURCES builder.cc heads.cc layers.cc suppression.cc USES passes)
