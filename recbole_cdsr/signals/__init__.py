"""What is known at the time of a request, and the blend that weighs it with a model's scores."""
