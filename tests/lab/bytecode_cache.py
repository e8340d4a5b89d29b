"""On a lab host: keep what zipimport compiles, in a folder that all hosts share.

Ansible ships each module as a zip of source, and compiling that anew is half of the work of the lab tests.
The benchmarks run without this.
"""

import _imp
import marshal
import os
import sys
import zipimport

compile_source = zipimport._compile_source


def compile_cached(path, source):
    entry = "/var/cache/bytecode/" + _imp.source_hash(sys.hexversion, source).hex()
    try:
        with open(entry, "rb") as file:
            code = marshal.loads(file.read())
    except (OSError, EOFError):
        code = compile_source(path, source)
        keep(entry, code)
    _imp._fix_co_filename(code, path)
    return code


def keep(entry, code):
    partial = f"{entry}.{os.urandom(8).hex()}"
    try:
        with open(partial, "wb") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(marshal.dumps(code))
        os.rename(partial, entry)
    except OSError:
        pass  # Only root can write there.


zipimport._compile_source = compile_cached
