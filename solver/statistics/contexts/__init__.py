"""The CPSR's statistic: what it counts (`choose`, `projection`), and the counting (`sums`)."""
