"""Finding each row's nearest center: a scan for each kernel, with its buffers."""
