"""Models that were trained with the code of Brenner et al. (2025), DurstewitzLab/HierarchicalDSR."""
