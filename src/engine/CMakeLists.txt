snugrt_component(engine)
