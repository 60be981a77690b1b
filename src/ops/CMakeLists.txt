snugrt_component(ops)
