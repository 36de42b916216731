"""The library: tasks, photos, hazards, models, aggregation, Shapley values and prices."""
