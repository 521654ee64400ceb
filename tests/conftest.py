import lowland

lowland.activate()
