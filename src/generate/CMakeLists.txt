find_package(nlohmann_json REQUIRED)

snugrt_component(generate)
target_link_libraries(snugrt_generate PRIVATE nlohmann_json::nlohmann_json)
