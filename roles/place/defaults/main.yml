---
# This file sets nothing. A variable that is unset can take its value from the inventory, as place_max_concurrent does
# from gpufleet_max_concurrent, and a value here would hide that. ../README.md lists every variable with its default.
