"""The probe of Triton's own protocol, which is KServe v2 over HTTP with Triton's extensions."""
