nightglass_module(SOURCES anchors.cc dataset.cc USES pipeline)
# A fused multiply-add would move a seed's anchors in the last digit.
set_source_files_properties(anchors.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
