"""Files to arrays and back."""

import os
import sys

# NumPy and libvips add these as they load, perhaps while one of our threads decodes. Adding one
# moves the C library's table from under any thread that is reading it, which then crashes.
os.environ.setdefault("OPENBLAS_MAIN_FREE", "1")
os.environ.setdefault("GOTOBLAS_MAIN_FREE", "1")
os.environ.setdefault("VIPSHOME", sys.prefix)
