"""The release. A test keeps it equal to that of galaxy.yml, which a host never sees."""

VERSION = "0.3.0"
