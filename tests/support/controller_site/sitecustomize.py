"""For the lab's ansible commands, which live for seconds: collecting their garbage is a fifth of their work."""

import gc

gc.disable()
