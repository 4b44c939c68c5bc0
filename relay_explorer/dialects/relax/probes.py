class RelaxProbes:
    pass
