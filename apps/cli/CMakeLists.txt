find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS plan_page.html)
file(READ plan_page.html plan_page)
file(CONFIGURE OUTPUT plan_page_generated.h @ONLY
     CONTENT "#pragma once\ninline constexpr char kPlanPage[] = R\"html(@plan_page@)html\";\n")

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(snugrt_cli ${sources})
target_include_directories(snugrt_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(snugrt_cli PRIVATE snugrt::snugrt CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json
                                         Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(snugrt_cli PROPERTIES OUTPUT_NAME snugrt RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
