snugrt_component(memory)
