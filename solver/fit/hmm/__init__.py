"""Hidden-state models, seeded by the CPSR and refined on the sample."""
