snugrt_component(compiler)
