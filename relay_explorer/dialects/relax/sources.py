class RelaxSources:
    pass
