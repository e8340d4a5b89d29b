---
# This file sets nothing. A variable that is unset can take its value from the inventory, as vacate_deadline does
# from gpufleet_deadline, and a value here would hide that. ../README.md lists every variable with its default.
