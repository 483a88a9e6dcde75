"""`Loader`: torch-style datasets and samplers on our workers, with exact resume."""
