nightglass_test(dataset SOURCES dataset_test.cc LIBRARIES nightglass_engine)
