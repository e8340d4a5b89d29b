"""Mutation testing of the parsers, the policy and the code that acts: `make mutate`."""
