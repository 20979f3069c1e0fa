"""Each module here has `RECORDS`, and may have `NOT_OPS`: public functions that compute no tensor from others."""

import importlib
import pkgutil

MODULES = [importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]
RECORDS = [record for module in MODULES for record in module.RECORDS]
NOT_OPS = [function for module in MODULES for function in getattr(module, "NOT_OPS", ())]
