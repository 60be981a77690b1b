find_library(SENTENCEPIECE_LIBRARY sentencepiece REQUIRED)

add_library(snugrt_sentencepiece MODULE tokenizer.cc)
target_include_directories(snugrt_sentencepiece PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(snugrt_sentencepiece PRIVATE ${SENTENCEPIECE_LIBRARY})
set_target_properties(snugrt_sentencepiece PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The library loads it from its own folder.
add_dependencies(snugrt snugrt_sentencepiece)
set_property(TARGET snugrt APPEND PROPERTY BUILD_RPATH $ORIGIN)
