"""Users' own kernels: the API, loading, and the devices that run them."""
