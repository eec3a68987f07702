nightglass_module(HOT SOURCES decode.cc merge_tiles.cc suppress.cc tiles.cc USES ops)
