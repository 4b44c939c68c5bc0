class RelaxPartitions:
    pass
