"""Decisions: what each action leads to and earns, and the policy that earns most."""
