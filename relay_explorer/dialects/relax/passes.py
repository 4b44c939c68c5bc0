class RelaxPasses:
    pass
