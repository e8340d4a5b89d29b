"""The command lines of what the tests run on the guest."""

HOLD = "/usr/bin/python3 /opt/hold.py"
FOR_EVER = 99999
MODEL = f"{HOLD} http anon:600 shared:600"
