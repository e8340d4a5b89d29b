---
# This file sets nothing. A variable that is unset can take its value from the inventory, as lease_ttl does
# from gpufleet_ttl, and a value here would hide that. ../README.md lists every variable with its default.
