"""Networks, and how they are trained, evaluated and exported."""
