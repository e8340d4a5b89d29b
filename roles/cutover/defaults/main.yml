---
# This file sets nothing. A variable that is unset can take its value from the inventory, as cutover_ready does
# from gpufleet_ready, and a value here would hide that. ../README.md lists every variable with its default.
