add_executable(snugrt_features features.cc)
target_link_libraries(snugrt_features PRIVATE snugrt::snugrt)
set_target_properties(snugrt_features PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
