"""One request to a model, the same for every API: its wording, its way there, its cost and its failure."""
