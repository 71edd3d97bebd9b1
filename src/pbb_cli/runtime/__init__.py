"""What every computation needs: a device, random numbers, progress, and files that are written whole."""

# With one of these, oneDNN computes float32 products in bfloat16. Some cloud machines' guides advise setting it.
ONEDNN_MATH_VARIABLES = ("ONEDNN_DEFAULT_FPMATH_MODE", "DNNL_DEFAULT_FPMATH_MODE")
