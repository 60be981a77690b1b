snugrt_component(runtime)
