snugrt_component(base)
