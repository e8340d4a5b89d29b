"""Mutation testing of the parsers and the policy: `make mutate`."""
