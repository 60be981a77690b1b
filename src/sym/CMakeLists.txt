snugrt_component(sym)
