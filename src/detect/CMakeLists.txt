nightglass_module(HOT SOURCES decode.cc suppress.cc USES ops)
