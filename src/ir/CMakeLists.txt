snugrt_component(ir)
