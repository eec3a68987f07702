nightglass_module(SOURCES decode.cc suppress.cc USES ops)
